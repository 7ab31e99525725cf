format: 1
kind: nki
parent: null
change: Load the weights in tiles of 128 by 128.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

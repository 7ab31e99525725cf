format: 1
kind: nki
parent: dequantized
change: Load the packed weights once, for both halves.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

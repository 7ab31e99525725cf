format: 1
kind: nki
parent: null
change: Load, normalize, rotate and store one head at a time.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

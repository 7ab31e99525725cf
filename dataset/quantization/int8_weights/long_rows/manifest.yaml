format: 1
kind: nki
parent: cast_on_chip
change: Load whole rows of the weights.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

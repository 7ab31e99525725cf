format: 1
kind: nki
parent: square_on_exit
change: Let the logarithm add the floor.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: batch_norm_statistics
change: Apply the four factors in two instructions.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

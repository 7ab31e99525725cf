format: 1
kind: nki
parent: sum_on_scalar
change: Subtract the log-probabilities on GpSimd.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

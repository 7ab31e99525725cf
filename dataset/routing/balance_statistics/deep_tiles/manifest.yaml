format: 1
kind: nki
parent: sums_by_matmul
change: Put four tokens in each partition.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

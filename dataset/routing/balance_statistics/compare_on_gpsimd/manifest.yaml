format: 1
kind: nki
parent: divide_in_matmul
change: Find the winners on GpSimd.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: fused_sum
change: Work out the weights of all rows before the loop.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

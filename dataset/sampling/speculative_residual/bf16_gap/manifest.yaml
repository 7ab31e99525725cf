format: 1
kind: nki
parent: fused_relu
change: Keep the difference in BF16, which the Vector engine takes faster.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

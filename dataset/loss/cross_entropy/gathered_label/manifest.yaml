format: 1
kind: nki
parent: fused_sum
change: Gather the label's logit on GpSimd.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

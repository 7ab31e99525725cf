format: 1
kind: nki
parent: fused_exp
change: Load a head's gradients and log-sums in one DMA each.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: fused_exp
change: Transpose the weights with the DMA engines, to spare the Tensor and Vector engines.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

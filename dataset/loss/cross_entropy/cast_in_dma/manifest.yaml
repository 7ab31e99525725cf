format: 1
kind: nki
parent: gathered_label
change: Convert to FP32 in the DMA.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

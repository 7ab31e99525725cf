format: 1
kind: nki
parent: mask_as_operand
change: Load all the masks in one DMA.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

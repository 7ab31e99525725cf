format: 1
kind: nki
parent: mask_once
change: Load a column of input tiles in one DMA.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

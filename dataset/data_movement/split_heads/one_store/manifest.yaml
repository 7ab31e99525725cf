format: 1
kind: nki
parent: whole_tokens
change: Reorder the tile on chip, and store it in one DMA.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: tile_by_tile
change: Quantize each block of columns once.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

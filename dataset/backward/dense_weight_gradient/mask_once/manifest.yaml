format: 1
kind: nki
parent: tile_by_tile
change: Mask the gradient once, and keep it in SBUF.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

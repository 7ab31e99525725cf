format: 1
kind: nki
parent: square_tiles
change: Load 512 columns at a time.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

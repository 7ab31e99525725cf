format: 1
kind: nki
parent: part_by_part
change: Load all the parts of 128 rows in one DMA.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

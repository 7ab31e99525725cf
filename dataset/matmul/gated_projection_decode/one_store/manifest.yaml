format: 1
kind: nki
parent: whole_depth
change: Store the results of 512 columns in one DMA.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: wide_loads
change: Load all the rows of those columns in one DMA.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: slab_by_slab
change: Fetch all of an expert's weights in one DMA.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

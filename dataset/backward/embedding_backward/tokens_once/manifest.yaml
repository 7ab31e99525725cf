format: 1
kind: nki
parent: gradients_once
change: Load all the tokens in one DMA.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

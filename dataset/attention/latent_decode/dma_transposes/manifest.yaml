format: 1
kind: nki
parent: late_division
change: Transpose the weights with the DMA engines.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

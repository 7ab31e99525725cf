format: 1
kind: nki
parent: scalar_scaling
change: Scale in BF16, at the Vector engine's fourfold rate, and convert in the DMA.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

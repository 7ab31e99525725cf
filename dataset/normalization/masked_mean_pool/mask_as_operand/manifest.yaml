format: 1
kind: nki
parent: across_partitions
change: Multiply the mask by the tokens on the Tensor engine.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

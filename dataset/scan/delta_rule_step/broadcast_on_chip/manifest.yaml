format: 1
kind: nki
parent: fused_decay
change: Broadcast the keys and queries on the Tensor engine.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

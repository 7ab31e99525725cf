format: 1
kind: nki
parent: null
change: Load and mask the operands of each matmul where it needs them.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: null
change: Unpack, centre and scale each tile of weights before its matmul.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

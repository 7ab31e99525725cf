format: 1
kind: nki
parent: mask_edges
change: Exponentiate and sum in one instruction, and divide the small result.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

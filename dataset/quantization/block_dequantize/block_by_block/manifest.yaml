format: 1
kind: nki
parent: broadcast_factors
change: Multiply and add each block in one instruction.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: fused_dot
change: Multiply and add in one instruction, and scale on the Scalar engine.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

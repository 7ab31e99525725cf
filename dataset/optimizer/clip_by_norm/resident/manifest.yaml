format: 1
kind: nki
parent: fused_squares
change: Keep the gradient in SBUF between the passes.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

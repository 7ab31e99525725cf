format: 1
kind: nki
parent: fused_blends
change: Scale and square the gradient on the Scalar engine.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

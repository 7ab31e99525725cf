format: 1
kind: nki
parent: fused_sum
change: Scale the scores as they leave PSUM.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

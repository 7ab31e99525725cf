format: 1
kind: nki
parent: unscaled_blend
change: Update the weights and the momentum in place, with fused instructions.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

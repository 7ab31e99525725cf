format: 1
kind: nki
parent: four_heads
change: Decay the state as the correction is added.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

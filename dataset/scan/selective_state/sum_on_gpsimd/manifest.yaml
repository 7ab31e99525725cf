format: 1
kind: nki
parent: rate_as_scale
change: Add up the outputs on GpSimd.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

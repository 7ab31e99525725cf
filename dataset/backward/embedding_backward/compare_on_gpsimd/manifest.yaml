format: 1
kind: nki
parent: tokens_once
change: Make the one-hot tiles on GpSimd.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: broadcast_factors
change: Load all the scales and offsets before the loop.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

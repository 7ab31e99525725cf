format: 1
kind: nki
parent: rate_as_scale
change: Broadcast both projections to the partitions once.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

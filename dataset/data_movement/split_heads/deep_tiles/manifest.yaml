format: 1
kind: nki
parent: one_store
change: Put two tokens in each partition, which doubles the runs of the store.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

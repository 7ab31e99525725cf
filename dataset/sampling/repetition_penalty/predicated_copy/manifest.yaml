format: 1
kind: nki
parent: as_minimum
change: Put back the logits of unseen tokens in place.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

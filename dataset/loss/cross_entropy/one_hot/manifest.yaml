format: 1
kind: nki
parent: null
change: Pick the label's logit with a one-hot mask.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

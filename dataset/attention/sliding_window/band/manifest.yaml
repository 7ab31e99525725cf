format: 1
kind: nki
parent: masked_causal
change: Score only the two blocks of keys that the window touches.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

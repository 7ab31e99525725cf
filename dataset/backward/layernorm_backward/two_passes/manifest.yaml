format: 1
kind: nki
parent: stepwise
change: Fold the four passes of the update into one on each engine.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: one_by_one
change: Collect the peaks of all documents, and sum and store them once.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

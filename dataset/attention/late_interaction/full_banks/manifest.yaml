format: 1
kind: nki
parent: one_sum
change: Score as many documents at a time as fill a bank.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

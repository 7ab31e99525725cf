format: 1
kind: nki
parent: stepwise
change: Let the activation subtract the log-sum.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

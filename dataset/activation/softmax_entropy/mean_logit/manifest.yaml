format: 1
kind: nki
parent: by_definition
change: The entropy is the log-sum less the mean logit.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

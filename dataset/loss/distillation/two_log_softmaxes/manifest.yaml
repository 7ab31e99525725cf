format: 1
kind: nki
parent: null
change: Work out both log-softmaxes in full.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

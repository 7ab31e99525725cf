format: 1
kind: nki
parent: stepwise
change: Keep the texts in SBUF.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: null
change: Read the gradient once for its norm, and again to scale it.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

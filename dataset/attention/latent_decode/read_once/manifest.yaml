format: 1
kind: nki
parent: read_twice
change: Make the keys from the values on the Tensor engine.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

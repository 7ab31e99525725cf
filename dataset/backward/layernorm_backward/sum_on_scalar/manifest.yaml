format: 1
kind: nki
parent: two_passes
change: Sum the gradient on the Scalar engine.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: half_margin
change: Square on the Scalar engine.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

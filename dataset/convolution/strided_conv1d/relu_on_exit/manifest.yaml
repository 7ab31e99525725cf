format: 1
kind: nki
parent: stride_on_chip
change: Apply ReLU as the sums leave PSUM.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

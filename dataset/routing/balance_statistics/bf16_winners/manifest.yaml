format: 1
kind: nki
parent: divide_in_matmul
change: Hold the winners in BF16, which the Tensor engine takes four times as fast.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

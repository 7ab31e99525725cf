format: 1
kind: nki
parent: null
change: Two matmuls, each with its own loads, then the formula step by step.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

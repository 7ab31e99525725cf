format: 1
kind: nki
parent: right_once
change: Quantize the left operand once.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

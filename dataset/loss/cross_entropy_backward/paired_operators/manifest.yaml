format: 1
kind: nki
parent: shift_as_bias
change: Use both operators of each Vector instruction.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

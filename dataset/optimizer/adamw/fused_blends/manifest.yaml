format: 1
kind: nki
parent: table_reciprocal
change: Decay and add in one instruction.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

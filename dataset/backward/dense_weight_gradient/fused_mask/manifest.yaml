format: 1
kind: nki
parent: whole_columns
change: Compare and multiply in one instruction.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

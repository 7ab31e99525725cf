format: 1
kind: nki
parent: head_by_head
change: Take all the heads of 128 positions in each instruction.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

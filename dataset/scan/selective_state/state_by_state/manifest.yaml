format: 1
kind: nki
parent: null
change: Scan each state of 128 channels in one instruction.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

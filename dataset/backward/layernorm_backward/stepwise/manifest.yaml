format: 1
kind: nki
parent: null
change: One instruction for each step of the formula.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

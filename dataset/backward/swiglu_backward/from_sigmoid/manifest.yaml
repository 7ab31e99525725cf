format: 1
kind: nki
parent: null
change: Build SiLU and its slope from one sigmoid.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: from_sigmoid
change: Take SiLU and its slope from the Scalar engine's tables.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

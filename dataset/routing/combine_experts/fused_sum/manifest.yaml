format: 1
kind: nki
parent: two_gathers
change: Weigh one row on the Scalar engine, and the other as it is added.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

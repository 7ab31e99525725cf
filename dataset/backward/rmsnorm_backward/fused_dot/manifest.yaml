format: 1
kind: nki
parent: gain_once
change: Sum the products in the instruction that makes them.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: two_products
change: Load each block of frames once.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

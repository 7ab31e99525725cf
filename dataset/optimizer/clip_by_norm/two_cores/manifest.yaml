format: 1
kind: nki
parent: fused_squares
change: Both cores find the norm, and each scales half of the rows.
outcome: kept
launch_grid: 2
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: tall_bands
change: Add pairs of rows, then pairs of columns.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: reduced_view
change: Take 32 rows at a time, and not 8.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

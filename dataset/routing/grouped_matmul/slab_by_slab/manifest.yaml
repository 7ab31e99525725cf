format: 1
kind: nki
parent: null
change: Fetch the expert's weights in slabs of 128 rows.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

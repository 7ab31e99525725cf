format: 1
kind: nki
parent: null
change: Fetch each page where it is used, at an offset that the table gives.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

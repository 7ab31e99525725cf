format: 1
kind: nki
parent: converting_loads
change: Load the bytes, and convert them on the Vector engine.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: strided_loads
change: Load whole windows, and let the matmul step through them.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

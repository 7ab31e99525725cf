format: 1
kind: nki
parent: from_tables
change: Give one of the three products to GpSimd.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: null
change: Read the cache as values, and again transposed as keys.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: sum_on_scalar
change: Load every tile into the same buffer.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: null
change: Multiply one-hot tiles by the gradients, loading both for each block of the table.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

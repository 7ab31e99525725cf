format: 1
kind: nki
parent: null
change: Find the winner by masking the numbers of the columns.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

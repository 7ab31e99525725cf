format: 1
kind: nki
parent: null
change: Find the threshold in two rounds of max8, and mask with nl.where.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

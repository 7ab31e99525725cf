format: 1
kind: nki
parent: null
change: Call nl.mean and nl.var, and apply each factor in turn.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: null
change: Add, look up the slope, multiply, cast and sum.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

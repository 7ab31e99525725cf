format: 1
kind: nki
parent: sum_on_scalar
change: Share the work between the two cores.
outcome: kept
launch_grid: 2
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

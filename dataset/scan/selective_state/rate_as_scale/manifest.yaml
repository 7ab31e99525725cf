format: 1
kind: nki
parent: state_by_state
change: Let the activation multiply by the rate.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

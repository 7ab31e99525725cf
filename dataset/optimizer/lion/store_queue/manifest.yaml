format: 1
kind: nki
parent: in_place
change: Issue the stores from the Scalar engine's queue, so that they hold up no load.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

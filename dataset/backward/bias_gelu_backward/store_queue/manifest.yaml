format: 1
kind: nki
parent: fused_sum
change: Issue the stores from the Scalar engine's queue, so that they hold up no load.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

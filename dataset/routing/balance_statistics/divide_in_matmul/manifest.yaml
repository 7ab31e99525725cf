format: 1
kind: nki
parent: deep_tiles
change: Multiply by the reciprocal sums in place of the ones.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

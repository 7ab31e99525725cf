format: 1
kind: nki
parent: fused_sum
change: Apply the normalizers to each row's sum, and not to its elements.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

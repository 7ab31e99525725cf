format: 1
kind: nki
parent: fused_count
change: Use the one-input running sum, which takes half the cycles.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

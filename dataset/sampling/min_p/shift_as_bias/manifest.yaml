format: 1
kind: nki
parent: fused_filter
change: Let the activation subtract the peak.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: mean_and_variance
change: Find both moments in one pass, with bn_stats.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

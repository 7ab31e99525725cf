format: 1
kind: nki
parent: index_search
change: Let the second logarithm negate its input.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

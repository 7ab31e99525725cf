format: 1
kind: nki
parent: masked_places
change: Find it with max8 and nc_find_index8.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

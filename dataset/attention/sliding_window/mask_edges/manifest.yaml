format: 1
kind: nki
parent: band
change: Apply each mask only to the block that it cuts.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

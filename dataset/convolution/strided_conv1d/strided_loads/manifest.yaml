format: 1
kind: nki
parent: null
change: Let a DMA pick every other sample for each tap.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

format: 1
kind: nki
parent: null
change: Gather, weigh and add the two rows of 128 tokens at a time.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

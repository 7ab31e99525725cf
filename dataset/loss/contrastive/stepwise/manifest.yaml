format: 1
kind: nki
parent: null
change: Load the texts for each block of images, and take the log-sum step by step.
outcome: baseline
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

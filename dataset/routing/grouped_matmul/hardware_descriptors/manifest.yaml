format: 1
kind: nki
parent: whole_expert
change: Have the hardware, and not GpSimd, make the descriptors.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

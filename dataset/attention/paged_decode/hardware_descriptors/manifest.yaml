format: 1
kind: nki
parent: page_by_page
change: Have the hardware, and not GpSimd, make the descriptors.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

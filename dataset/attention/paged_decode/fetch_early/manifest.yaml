format: 1
kind: nki
parent: hardware_descriptors
change: Fetch a page's values with its keys.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

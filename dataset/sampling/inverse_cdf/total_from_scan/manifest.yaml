format: 1
kind: nki
parent: scanned
change: Take the total from the end of the scan.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

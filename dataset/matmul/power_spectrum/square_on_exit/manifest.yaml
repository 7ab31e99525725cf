format: 1
kind: nki
parent: frames_once
change: Square the sums as they leave PSUM.
outcome: kept
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

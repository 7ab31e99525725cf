format: 1
kind: nki
parent: full_banks
change: Copy the scores out of PSUM before reducing them.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

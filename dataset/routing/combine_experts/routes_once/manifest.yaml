format: 1
kind: nki
parent: two_gathers
change: Load the places and the gates of all tokens before the loop.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

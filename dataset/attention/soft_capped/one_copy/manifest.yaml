format: 1
kind: nki
parent: no_peak
change: Transpose all the weights into one bank, and copy it out once.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

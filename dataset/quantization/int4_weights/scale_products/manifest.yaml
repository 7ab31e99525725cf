format: 1
kind: nki
parent: centre_on_scalar
change: Scale each group's small product, and not its weights.
outcome: rejected
launch_grid: 1
provenance: {source: written for the project, origin: Tilewright, commit: null, licence: Apache-2.0}
port: {status: native}

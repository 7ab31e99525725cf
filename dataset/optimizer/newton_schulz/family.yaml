format: 1
description: One step of the iteration by which Muon makes a matrix of momenta orthogonal.
target: trn2
seed: 0
shapes:
  medium: {R: 256, C: 512}
tolerance: {rtol: 0.02, atol: 0.002}

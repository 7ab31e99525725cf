format: 1
description: Attention within each of several documents that are packed into one sequence.
target: trn2
seed: 0
shapes:
  medium: {H: 4, S: 256, D: 64}
tolerance: {rtol: 0.02, atol: 0.03}

format: 1
description: The intersection over union of every two boxes of two sets.
target: trn2
seed: 0
shapes:
  medium: {M: 512, N: 512}
tolerance: {rtol: 0.0001, atol: 0.0001}

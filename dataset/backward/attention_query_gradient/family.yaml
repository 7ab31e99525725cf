format: 1
description: The gradient of attention with respect to its queries, with the softmax made again.
target: trn2
seed: 0
shapes:
  medium: {H: 4, S: 256, D: 64}
tolerance: {rtol: 0.02, atol: 0.03}

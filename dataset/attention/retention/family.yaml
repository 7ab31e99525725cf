format: 1
description: 'Retention: products of queries and keys, weighed by a decay with distance, and no softmax.'
target: trn2
seed: 0
shapes:
  medium: {H: 4, S: 256, D: 64}
tolerance: {rtol: 0.02, atol: 0.06}

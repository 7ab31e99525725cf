format: 1
description: The gradients of batch normalization with respect to its input and its gain; the sums run over the
  rows.
target: trn2
seed: 0
shapes:
  medium: {R: 1024, C: 256}
tolerance: {rtol: 0.001, atol: 0.001}

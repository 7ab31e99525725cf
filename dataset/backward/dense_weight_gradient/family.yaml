format: 1
description: The gradient of a dense layer with respect to its weights, added to an FP32 accumulator, behind a ReLU
  mask.
target: trn2
seed: 0
shapes:
  short: {B: 512, K: 256, N: 512}
  long: {B: 1024, K: 512, N: 512}
tolerance: {rtol: 0.001, atol: 0.001}

format: 1
description: Attention whose scores are capped by a scaled tanh; queries and keys are given transposed.
target: trn2
seed: 0
shapes:
  short: {H: 4, S: 256, D: 128}
  long: {H: 2, S: 512, D: 128}
tolerance: {rtol: 0.01, atol: 0.01}

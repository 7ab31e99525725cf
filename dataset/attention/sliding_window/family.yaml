format: 1
description: Causal attention to the last 128 positions; queries and keys are given transposed.
target: trn2
seed: 0
shapes:
  short: {H: 4, S: 384, D: 128}
  long: {H: 2, S: 768, D: 128}
tolerance: {rtol: 0.01, atol: 0.01}

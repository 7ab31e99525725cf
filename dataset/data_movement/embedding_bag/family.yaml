format: 1
description: The mean of the rows of a table that each sample names.
target: trn2
seed: 0
shapes:
  medium: {V: 2048, D: 128, B: 256, N: 8}
tolerance: {rtol: 0.0001, atol: 0.0001}

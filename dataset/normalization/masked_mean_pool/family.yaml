format: 1
description: 'A sentence embedding: the mean of the tokens that a mask keeps, scaled to length one.'
target: trn2
seed: 0
shapes:
  short: {B: 16, S: 128, D: 384}
  long: {B: 8, S: 512, D: 384}
tolerance: {rtol: 0.001, atol: 0.0001}

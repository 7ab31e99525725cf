format: 1
description: Three rounds of normalizing the rows and the columns of a matrix of routing scores.
target: trn2
seed: 0
shapes:
  medium: {T: 1024, E: 64}
tolerance: {rtol: 0.001, atol: 0.000001}

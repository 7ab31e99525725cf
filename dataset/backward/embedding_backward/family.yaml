format: 1
description: 'The gradient of an embedding table: each row sums the gradients of the tokens that name it.'
target: trn2
seed: 0
shapes:
  few: {V: 256, T: 512, D: 512}
  many: {V: 512, T: 1024, D: 512}
tolerance: {rtol: 0.0001, atol: 0.0001}

format: 1
description: 'One decoding step of a gated delta rule: each head corrects its matrix of state towards a new value,
  and reads it.'
target: trn2
seed: 0
shapes:
  few: {H: 8, D: 128}
  many: {H: 24, D: 128}
tolerance: {rtol: 0.02, atol: 0.02}

format: 1
description: Attention in which a learned logit of each head takes a share of the softmax, and gives no value.
target: trn2
seed: 0
shapes:
  medium: {H: 4, S: 256, D: 64}
tolerance: {rtol: 0.02, atol: 0.03}

format: 1
description: 'The first half of a gated MLP for a few tokens: SiLU of one projection times another, given transposed.'
target: trn2
seed: 0
shapes:
  small: {M: 16, K: 512, N: 1024}
  large: {M: 16, K: 1024, N: 1024}
tolerance: {rtol: 0.01, atol: 0.01}

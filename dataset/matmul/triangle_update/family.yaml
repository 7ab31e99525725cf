format: 1
description: 'AlphaFold''s multiplicative update of pairs: for each channel, a gated matrix times another''s transpose.'
target: trn2
seed: 0
shapes:
  medium: {S: 64, C: 32}
tolerance: {rtol: 0.02, atol: 0.12}

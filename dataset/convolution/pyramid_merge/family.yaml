format: 1
description: 'A feature pyramid''s merge: a coarse map, doubled in size, plus a pointwise convolution of a fine
  one.'
target: trn2
seed: 0
shapes:
  medium: {C: 64, S: 16}
tolerance: {rtol: 0.02, atol: 0.03}

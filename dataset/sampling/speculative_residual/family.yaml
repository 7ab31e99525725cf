format: 1
description: 'The distribution to draw from when a draft token is rejected: the target''s excess over the draft''s,
  normalized.'
target: trn2
seed: 0
shapes:
  small: {R: 512, C: 1024}
  large: {R: 256, C: 4096}
tolerance: {rtol: 0.008, atol: 0.000001}

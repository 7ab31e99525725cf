format: 1
description: 'Draws a token from each row of integer weights: the first whose running sum passes a share of the
  total.'
target: trn2
seed: 0
shapes:
  small: {R: 512, C: 1024}
  large: {R: 256, C: 4096}
tolerance: {rtol: 0, atol: 0}

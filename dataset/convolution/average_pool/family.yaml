format: 1
description: The mean of each 2 x 2 block of a feature map.
target: trn2
seed: 0
shapes:
  small: {C: 256, H: 32, W: 64}
  large: {C: 256, H: 64, W: 64}
tolerance: {rtol: 0.008, atol: 0.002}

format: 1
description: 'ConvNeXt''s global response normalization: each channel is scaled by its norm over the mean norm.'
target: trn2
seed: 0
shapes:
  medium: {B: 4, P: 196, C: 384}
tolerance: {rtol: 0.0001, atol: 0.0001}

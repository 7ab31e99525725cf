format: 1
description: An MLP-Mixer's layer, which multiplies along the tokens and not the channels, with a residual.
target: trn2
seed: 0
shapes:
  medium: {B: 4, S: 196, C: 256}
tolerance: {rtol: 0.02, atol: 0.03}

format: 1
description: WaveNet's gated convolution along time, with two taps eight steps apart.
target: trn2
seed: 0
shapes:
  medium: {C: 64, T: 2048}
tolerance: {rtol: 0.02, atol: 0.03}

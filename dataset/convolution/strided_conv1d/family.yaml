format: 1
description: A speech encoder's convolution along time, with three taps and stride 2, then ReLU.
target: trn2
seed: 0
shapes:
  short: {C: 256, F: 256, T: 512}
  long: {C: 256, F: 256, T: 1536}
tolerance: {rtol: 0.01, atol: 0.01}

format: 1
description: The logarithm of the power in each frequency of audio frames, by products with a Fourier basis.
target: trn2
seed: 0
shapes:
  short: {L: 256, F: 128, T: 1024}
  long: {L: 512, F: 256, T: 1024}
tolerance: {rtol: 0.008, atol: 0.01}

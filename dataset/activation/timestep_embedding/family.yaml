format: 1
description: A diffusion model's sines and cosines of a time step at many frequencies.
target: trn2
seed: 0
shapes:
  medium: {B: 512, F: 128}
tolerance: {rtol: 0.001, atol: 0.001}

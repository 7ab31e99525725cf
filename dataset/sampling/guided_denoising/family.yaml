format: 1
description: One step of a diffusion sampler with classifier-free guidance, rescaled to the spread of the conditional
  prediction.
target: trn2
seed: 0
shapes:
  medium: {B: 8, N: 16384}
tolerance: {rtol: 0.0001, atol: 0.0001}

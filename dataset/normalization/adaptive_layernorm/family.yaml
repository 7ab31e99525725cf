format: 1
description: A diffusion transformer's LayerNorm, whose scale and shift differ for each image.
target: trn2
seed: 0
shapes:
  narrow: {B: 4, S: 256, C: 512}
  wide: {B: 2, S: 256, C: 2048}
tolerance: {rtol: 0.008, atol: 0.004}

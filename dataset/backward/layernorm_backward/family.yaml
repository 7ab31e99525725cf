format: 1
description: The gradient of LayerNorm with respect to its input, from the saved normalized rows.
target: trn2
seed: 0
shapes:
  narrow: {R: 1024, C: 512}
  wide: {R: 512, C: 2048}
tolerance: {rtol: 0.008, atol: 0.002}

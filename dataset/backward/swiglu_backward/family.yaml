format: 1
description: The gradients of SiLU of a gate times a second tensor, with respect to both.
target: trn2
seed: 0
shapes:
  narrow: {R: 1024, C: 512}
  wide: {R: 512, C: 2048}
tolerance: {rtol: 0.008, atol: 0.002}

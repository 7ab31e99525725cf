format: 1
description: The gradient of GELU of a biased input, and its sum for the bias. Channels lie along the rows.
target: trn2
seed: 0
shapes:
  narrow: {R: 1024, C: 512}
  wide: {R: 512, C: 2048}
tolerance: {rtol: 0.008, atol: 0.005}

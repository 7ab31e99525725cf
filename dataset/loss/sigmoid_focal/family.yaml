format: 1
description: The focal loss of logits against binary targets, with exponent 2, summed along each row.
target: trn2
seed: 0
shapes:
  narrow: {R: 1024, C: 512}
  wide: {R: 512, C: 2048}
tolerance: {rtol: 0.001, atol: 0.001}

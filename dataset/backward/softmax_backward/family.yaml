format: 1
description: The gradient of softmax with respect to its logits, from its saved output.
target: trn2
seed: 0
shapes:
  narrow: {R: 1024, C: 512}
  wide: {R: 512, C: 2048}
tolerance: {rtol: 0.008, atol: 0.00001}

format: 1
description: The cross-entropy of each row of logits against its label.
target: trn2
seed: 0
shapes:
  small: {R: 512, C: 1024}
  large: {R: 256, C: 4096}
tolerance: {rtol: 0.0001, atol: 0.0001}

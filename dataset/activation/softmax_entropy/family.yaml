format: 1
description: The entropy of the softmax of each row, on a core whose Vector engine can exponentiate.
target: trn3
seed: 0
shapes:
  small: {R: 512, C: 1024}
  large: {R: 256, C: 4096}
tolerance: {rtol: 0.002, atol: 0.002}

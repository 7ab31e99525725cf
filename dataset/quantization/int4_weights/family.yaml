format: 1
description: A few BF16 tokens times 4-bit weights. A byte holds a code of each half of the outputs; groups of 128
  inputs share a scale.
target: trn2
seed: 0
shapes:
  small: {M: 16, K: 512, N: 1024}
  large: {M: 16, K: 1024, N: 2048}
tolerance: {rtol: 0.01, atol: 0.02}

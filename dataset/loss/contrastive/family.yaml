format: 1
description: The InfoNCE loss of each image embedding against all text embeddings; both are given transposed.
target: trn2
seed: 0
shapes:
  small: {N: 512, D: 256}
  large: {N: 1024, D: 256}
tolerance: {rtol: 0.002, atol: 0.005}

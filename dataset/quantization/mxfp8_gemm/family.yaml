format: 1
description: A product of two matrices that are quantized to MXFP8 on the way. Their elements are small integers,
  which that keeps exact.
target: trn3
seed: 0
shapes:
  square: {M: 512, K: 1024, N: 1024}
  deep: {M: 256, K: 2048, N: 1024}
tolerance: {rtol: 0.004, atol: 0}

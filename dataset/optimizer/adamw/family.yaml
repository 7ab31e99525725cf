format: 1
description: One step of AdamW on FP32 weights and moments, from a BF16 gradient.
target: trn2
seed: 0
shapes:
  narrow: {R: 1024, C: 256}
  wide: {R: 512, C: 1024}
tolerance: {rtol: 0.0001, atol: 0.000001}

format: 1
description: One step of Lion, which moves each weight by the sign of its blended momentum.
target: trn2
seed: 0
shapes:
  narrow: {R: 1024, C: 256}
  wide: {R: 512, C: 1024}
tolerance: {rtol: 0.00001, atol: 0.000001}

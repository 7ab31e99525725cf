format: 1
description: BF16 values of int8 codes, with a scale and an offset for each 128 neighbours in a row.
target: trn2
seed: 0
shapes:
  narrow: {R: 1024, C: 512}
  wide: {R: 512, C: 2048}
tolerance: {rtol: 0.008, atol: 0.0001}

format: 1
description: Scales a whole gradient so that its Euclidean norm is at most 100.
target: trn2
seed: 0
shapes:
  narrow: {R: 1024, C: 512}
  wide: {R: 512, C: 2048}
tolerance: {rtol: 0.008, atol: 0.00001}

format: 1
description: 'Adafactor''s update: a gradient divided by the root of a rank-one estimate of its square.'
target: trn2
seed: 0
shapes:
  medium: {R: 512, C: 512}
tolerance: {rtol: 0.0001, atol: 0.0001}

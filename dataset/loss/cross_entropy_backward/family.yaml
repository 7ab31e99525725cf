format: 1
description: The gradient of cross-entropy with label smoothing, from the saved log-sum of each row.
target: trn2
seed: 0
shapes:
  small: {R: 512, C: 1024}
  large: {R: 256, C: 4096}
tolerance: {rtol: 0.008, atol: 0.00001}

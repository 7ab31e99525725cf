format: 1
description: Swin's attention within 8 x 8 windows of an image that has been rolled by half a window.
target: trn2
seed: 0
shapes:
  medium: {S: 32, D: 64}
tolerance: {rtol: 0.02, atol: 0.03}

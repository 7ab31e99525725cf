format: 1
description: The softmax of each row over the tokens that are at least a twentieth as likely as the best.
target: trn2
seed: 0
shapes:
  small: {R: 512, C: 1024}
  large: {R: 256, C: 4096}
tolerance: {rtol: 0.008, atol: 0.000001}

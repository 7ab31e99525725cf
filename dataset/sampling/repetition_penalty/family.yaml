format: 1
description: 'Lowers the logits of tokens that were seen: by a factor, and by an amount for each occurrence.'
target: trn2
seed: 0
shapes:
  small: {R: 512, C: 1024}
  large: {R: 256, C: 4096}
tolerance: {rtol: 0.008, atol: 0.002}

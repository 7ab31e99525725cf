format: 1
description: Keeps the logits of each row that reach its sixteenth largest, and sets the rest far below.
target: trn2
seed: 0
shapes:
  small: {R: 512, C: 1024}
  large: {R: 256, C: 4096}
tolerance: {rtol: 0, atol: 0}

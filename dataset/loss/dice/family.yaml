format: 1
description: The Dice coefficient of each class of a segmentation, from logits over the classes.
target: trn2
seed: 0
shapes:
  medium: {K: 16, P: 16384}
tolerance: {rtol: 0.001, atol: 0.0001}

format: 1
description: Scales each channel by a gate that two small dense layers make from the means of all channels.
target: trn2
seed: 0
shapes:
  medium: {B: 4, C: 128, P: 784}
tolerance: {rtol: 0.02, atol: 0.03}

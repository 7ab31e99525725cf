format: 1
description: 'For the load-balancing loss: each expert''s summed probability, and how many tokens rank it first.'
target: trn2
seed: 0
shapes:
  few: {T: 2048, E: 64}
  many: {T: 2048, E: 256}
tolerance: {rtol: 0.004, atol: 0.001}

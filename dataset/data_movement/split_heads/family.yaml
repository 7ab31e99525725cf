format: 1
description: Takes the heads out of each token, so that each has its own matrix of positions.
target: trn2
seed: 0
shapes:
  few: {S: 1024, H: 8, D: 64}
  many: {S: 512, H: 16, D: 128}
tolerance: {rtol: 0, atol: 0}

format: 1
description: 'The score of each document for a query: for every query token its best match, summed.'
target: trn2
seed: 0
shapes:
  few: {N: 16, L: 128, D: 128}
  many: {N: 32, L: 256, D: 128}
tolerance: {rtol: 0.002, atol: 0.01}

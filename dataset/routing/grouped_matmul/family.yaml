format: 1
description: Tokens are sorted into blocks of 128, and a table names the expert whose weights multiply each block.
target: trn2
seed: 0
shapes:
  few: {BLOCKS: 4, E: 4, K: 512, N: 512}
  many: {BLOCKS: 8, E: 6, K: 256, N: 1024}
tolerance: {rtol: 0.01, atol: 0.01}

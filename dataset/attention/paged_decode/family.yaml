format: 1
description: One new token of each sequence attends to a cache whose pages of 128 positions a table names.
target: trn2
seed: 0
shapes:
  short: {B: 4, PAGES: 4, G: 8, D: 128}
  long: {B: 2, PAGES: 12, G: 8, D: 128}
tolerance: {rtol: 0.01, atol: 0.01}

format: 1
description: Joins the results of attention over several parts of a cache, weighed by their log-sums.
target: trn2
seed: 0
shapes:
  few: {P: 4, R: 1024, D: 128}
  many: {P: 8, R: 1024, D: 128}
tolerance: {rtol: 0.008, atol: 0.002}

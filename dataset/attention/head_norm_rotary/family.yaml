format: 1
description: RMSNorm of each head of the queries, then a rotation of its two halves by position.
target: trn2
seed: 0
shapes:
  few: {S: 1024, H: 4, D: 128}
  many: {S: 512, H: 16, D: 128}
tolerance: {rtol: 0.008, atol: 0.004}

format: 1
description: 'A recommender''s factorization machine: the sum of the products of every two embeddings of a sample.'
target: trn2
seed: 0
shapes:
  medium: {B: 512, N: 26, D: 32}
tolerance: {rtol: 0.001, atol: 0.002}

format: 1
description: The Kullback-Leibler divergence of a student's softmax from a teacher's, at temperature 2.
target: trn2
seed: 0
shapes:
  small: {R: 512, C: 1024}
  large: {R: 256, C: 4096}
tolerance: {rtol: 0.001, atol: 0.0001}

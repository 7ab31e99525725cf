format: 1
description: Spreads outliers before quantization, by a Hadamard transform of each row as two small products.
target: trn2
seed: 0
shapes:
  medium: {R: 256}
tolerance: {rtol: 0.02, atol: 0.03}

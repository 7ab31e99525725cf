format: 1
description: 'Decoding with latent attention: 128 heads share one compressed cache, which serves as both keys and
  values.'
target: trn2
seed: 0
shapes:
  short: {B: 2, S: 512, D: 256}
  long: {B: 2, S: 1024, D: 512}
tolerance: {rtol: 0.01, atol: 0.01}

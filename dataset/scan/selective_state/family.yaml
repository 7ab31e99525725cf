format: 1
description: 'Mamba''s selective scan: each channel has several states, which decay at a rate that depends on the
  input.'
target: trn2
seed: 0
shapes:
  short: {C: 256, T: 256, N: 4}
  long: {C: 256, T: 512, N: 8}
tolerance: {rtol: 0.001, atol: 0.001}

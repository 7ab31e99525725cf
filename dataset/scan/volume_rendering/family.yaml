format: 1
description: 'A radiance field''s colour along each ray: samples weighed by their opacity and by the light that
  reaches them.'
target: trn2
seed: 0
shapes:
  medium: {R: 1024, N: 128}
tolerance: {rtol: 0.001, atol: 0.0001}

format: 1
description: 'One step of beam search: the best continuations among all of a sentence''s beams.'
target: trn2
seed: 0
shapes:
  medium: {B: 32, BEAMS: 4, V: 1024}
tolerance: {rtol: 0.0001, atol: 0.0001}

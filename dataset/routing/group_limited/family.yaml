format: 1
description: The gates of only those experts whose group has the highest sigmoid score.
target: trn2
seed: 0
shapes:
  medium: {T: 1024, G: 8, E: 16}
tolerance: {rtol: 0.0001, atol: 0.0001}

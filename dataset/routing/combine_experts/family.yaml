format: 1
description: Gathers each token's two rows from the experts' outputs, and adds them with their gates.
target: trn2
seed: 0
shapes:
  narrow: {T: 1024, D: 256}
  wide: {T: 512, D: 1024}
tolerance: {rtol: 0.008, atol: 0.002}

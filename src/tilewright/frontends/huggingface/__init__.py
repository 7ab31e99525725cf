"""Models of the `transformers` library, as folders, names or live objects.

Their own `forward` is run on tensors that hold IR nodes, which takes seconds and reads no weight.
"""

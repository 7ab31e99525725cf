def reference(normal, dy, factor):
    d_gain = (dy * normal).sum(0, keepdims=True)
    return factor * (dy - dy.mean(0) - normal * d_gain / len(dy)), d_gain

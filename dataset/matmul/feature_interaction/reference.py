def reference(x):
    return (x.sum(1) ** 2 - (x * x).sum(1)).sum(1) / 2

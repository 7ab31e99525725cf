import numpy as np


def reference(query_t, documents_t):
    query_t, documents_t = (array.astype(np.float64) for array in (query_t, documents_t))
    return (query_t.T @ documents_t).max(2).sum(1, keepdims=True)

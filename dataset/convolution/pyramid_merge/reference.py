import numpy as np


def reference(coarse, fine, w):
    return coarse.repeat(2, 2).repeat(2, 3) + np.einsum("fc,nchw->nfhw", w[..., 0, 0], fine)

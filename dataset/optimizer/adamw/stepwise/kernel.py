import nki
import nki.language as nl

RATE, DECAY, BETA_1, BETA_2, EPSILON = (0.01, 0.999, 0.9, 0.99, 1e-08)


@nki.jit
def kernel(w, g, m, v):
    new_w, new_m, new_v = (
        nl.ndarray(w.shape, nl.float32, nl.shared_hbm),
        nl.ndarray(w.shape, nl.float32, nl.shared_hbm),
        nl.ndarray(w.shape, nl.float32, nl.shared_hbm),
    )
    for row in range(0, w.shape[0], 128):
        grad = nl.load(g[nl.ds(row, 128)])
        first = blend(nl.load(m[nl.ds(row, 128)]), BETA_1, nl.multiply(grad, 1 - BETA_1, nl.float32))
        squares = nl.multiply(nl.multiply(grad, grad, nl.float32), 1 - BETA_2)
        second = blend(nl.load(v[nl.ds(row, 128)]), BETA_2, squares)
        inverse = nl.reciprocal(nl.add(nl.sqrt(second), EPSILON))
        nl.store(new_m[nl.ds(row, 128)], first)
        nl.store(new_v[nl.ds(row, 128)], second)
        nl.store(
            new_w[nl.ds(row, 128)],
            blend(nl.load(w[nl.ds(row, 128)]), DECAY, nl.multiply(nl.multiply(first, inverse), -RATE)),
        )
    return (new_w, new_m, new_v)


def blend(old, keep, new):
    return nl.add(nl.multiply(old, keep), new)

import nki
import nki.isa as nisa
import nki.language as nl

LIMIT = 100.0


@nki.jit
def kernel(g):
    rows = g.shape[0]
    out = nl.ndarray(g.shape, nl.bfloat16, nl.shared_hbm)
    sums = nl.ndarray((128, rows // 128), nl.float32, nl.sbuf)
    for row in range(0, rows, 128):
        tile = nl.load(g[nl.ds(row, 128)])
        nisa.tensor_reduce(sums[:, nl.ds(row // 128, 1)], nl.add, nl.multiply(tile, tile, nl.float32), 1)
    # A product with ones adds up the partitions, and gives the total to each of them.
    total, factor = (nl.ndarray((128, 1), nl.float32, nl.psum), nl.ndarray((128, 1), nl.float32, nl.sbuf))
    nisa.nc_matmul(total, nl.ones((128, 128), nl.float32), nl.sum(sums, 1, nl.float32, keepdims=True))
    nisa.activation(factor, nl.rsqrt, total, scale=LIMIT ** (-2))
    factor = nl.minimum(factor, 1.0)
    for row in range(0, rows, 128):
        nl.store(out[nl.ds(row, 128)], nl.multiply(nl.load(g[nl.ds(row, 128)]), factor))
    return out

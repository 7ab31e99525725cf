import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(weights, share):
    rows, columns = weights.shape
    out = nl.ndarray((rows, 1), nl.float32, nl.shared_hbm)
    for row in range(0, rows, 128):
        tile, running = (nl.load(weights[nl.ds(row, 128)]), nl.ndarray((128, columns), nl.float32, nl.sbuf))
        nisa.tensor_scalar_cumulative(running, tile, nl.add, nl.add, 0.0)
        bound = nl.multiply(running[:, columns - 1 :], nl.load(share[nl.ds(row, 128)]))
        count = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.tensor_scalar_reduce(running, running, nl.less_equal, bound, nl.add, count)
        nl.store(out[nl.ds(row, 128)], count)
    return out

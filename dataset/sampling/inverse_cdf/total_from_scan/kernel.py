import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(weights, share):
    rows, columns = weights.shape
    out = nl.ndarray((rows, 1), nl.float32, nl.shared_hbm)
    ones = nl.ones((128, columns), nl.bfloat16)
    for row in range(0, rows, 128):
        tile, running = (nl.load(weights[nl.ds(row, 128)]), nl.ndarray((128, columns), nl.float32, nl.sbuf))
        nisa.tensor_tensor_scan(running, ones, tile, 0.0, nl.multiply, nl.add)
        bound = nl.multiply(running[:, columns - 1 :], nl.load(share[nl.ds(row, 128)]))
        count = nl.sum(nl.less_equal(running, bound), 1, nl.float32, keepdims=True)
        nl.store(out[nl.ds(row, 128)], count)
    return out

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x, dy, y, total):
    batch, rows = x.shape
    out = nl.ndarray(total.shape, nl.float32, nl.shared_hbm)
    grads = []
    for start in range(0, batch, 128):
        grads.append(masked(nl.load(dy[nl.ds(start, 128)]), nl.load(y[nl.ds(start, 128)])))
    for row in range(0, rows, 128):
        sums = nl.ndarray((128, total.shape[1]), nl.float32, nl.psum)
        for start in range(0, batch, 128):
            g = grads[start // 128]
            nisa.nc_matmul(sums, nl.load(x[nl.ds(start, 128), nl.ds(row, 128)]), g)
        result = nl.load(total[nl.ds(row, 128)])
        nisa.tensor_tensor(result, result, sums, nl.add)
        nl.store(out[nl.ds(row, 128)], result)
    return out


def masked(g, y):
    return nl.multiply(nl.greater(y, 0.0), g)

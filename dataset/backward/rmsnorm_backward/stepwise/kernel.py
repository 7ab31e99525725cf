import nki
import nki.language as nl


@nki.jit
def kernel(x, dy, gain, inverse):
    rows, columns = x.shape
    out = nl.ndarray(x.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, rows, 128):
        tile, factor = (nl.load(x[nl.ds(row, 128)]), nl.load(inverse[nl.ds(row, 128)]))
        g = nl.multiply(nl.load(dy[nl.ds(row, 128)]), nl.load(gain.ap([[0, 128], [1, columns]])), nl.float32)
        dot = nl.sum(nl.multiply(g, tile), 1, nl.float32, keepdims=True)
        slope = nl.multiply(nl.multiply(dot, nl.multiply(factor, factor)), -1 / columns)
        result = nl.multiply(nl.add(nl.multiply(tile, slope, nl.float32), g), factor, nl.bfloat16)
        nl.store(out[nl.ds(row, 128)], result)
    return out

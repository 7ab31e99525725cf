import nki
import nki.language as nl


@nki.jit
def kernel(normal, dy, inverse):
    rows, columns = dy.shape
    out = nl.ndarray(dy.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, rows, 128):
        tile, g, factor = (
            nl.load(normal[nl.ds(row, 128)]),
            nl.load(dy[nl.ds(row, 128)]),
            nl.load(inverse[nl.ds(row, 128)]),
        )
        total = nl.sum(g, 1, nl.float32, keepdims=True)
        slope = nl.multiply(
            nl.sum(nl.multiply(g, tile, nl.float32), 1, nl.float32, keepdims=True), -1 / columns
        )
        offset = nl.multiply(total, -1 / columns)
        result = nl.multiply(
            nl.add(nl.add(nl.multiply(tile, slope, nl.float32), g), offset), factor, nl.bfloat16
        )
        nl.store(out[nl.ds(row, 128)], result)
    return out

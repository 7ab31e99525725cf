import nki
import nki.language as nl


@nki.jit
def kernel(x, bias, dy):
    dx, d_bias = (
        nl.ndarray(x.shape, nl.bfloat16, nl.shared_hbm),
        nl.ndarray(bias.shape, nl.float32, nl.shared_hbm),
    )
    for row in range(0, x.shape[0], 128):
        tile, shift, g = (
            nl.load(x[nl.ds(row, 128)]),
            nl.load(bias[nl.ds(row, 128)]),
            nl.load(dy[nl.ds(row, 128)]),
        )
        slope = nl.gelu_dx(nl.add(tile, shift, nl.float32))
        product = nl.multiply(slope, g)
        result, total = (nl.copy(product, nl.bfloat16), nl.sum(product, 1, nl.float32, keepdims=True))
        nl.store(dx[nl.ds(row, 128)], result)
        nl.store(d_bias[nl.ds(row, 128)], total)
    return (dx, d_bias)

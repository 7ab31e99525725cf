import nki
import nki.isa as nisa
import nki.language as nl

EPSILON = 1e-06


@nki.jit
def kernel(q, cos, sin):
    length, heads, depth = q.shape
    half = depth // 2
    out = nl.ndarray(q.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, length, 128):
        c, s = (nl.load(cos[nl.ds(row, 128)]), nl.load(sin[nl.ds(row, 128)]))
        nl.store(
            out[nl.ds(row, 128)],
            rotated(nl.load(q[nl.ds(row, 128)]), c.broadcast(1, heads), s.broadcast(1, heads), half),
        )
    return out


def rotated(tile, c, s, half):
    total = nl.sum(nl.multiply(tile, tile, nl.float32), 2, keepdims=True)
    factor = nl.ndarray(total.shape, nl.float32, nl.sbuf)
    nisa.activation(factor, nl.rsqrt, total, scale=0.5 / half, bias=EPSILON)
    normal = nl.multiply(tile, factor, nl.float32)
    a, b = (normal[:, :, :half], normal[:, :, half:])
    result = nl.ndarray(tile.shape, nl.bfloat16, nl.sbuf)
    nisa.tensor_tensor(result[:, :, :half], nl.multiply(a, c), nl.multiply(b, s), nl.subtract)
    nisa.tensor_tensor(result[:, :, half:], nl.multiply(b, c), nl.multiply(a, s), nl.add)
    return result

import nki
import nki.isa as nisa
import nki.language as nl

EPSILON = 1e-06


@nki.jit
def kernel(x, scale, shift):
    batch, rows, _ = x.shape
    out = nl.ndarray(x.shape, nl.bfloat16, nl.shared_hbm)
    for image in range(batch):
        gains, offsets = (
            nl.add(nl.load(scale[image].broadcast(0, 128)), 1.0),
            nl.load(shift[image].broadcast(0, 128)),
        )
        for row in range(0, rows, 128):
            tile, factor = (nl.load(x[image, nl.ds(row, 128)]), nl.ndarray((128, 1), nl.float32, nl.sbuf))
            mean, variance = (nl.mean(tile, 1, nl.float32, True), nl.var(tile, 1, nl.float32))
            nisa.activation(factor, nl.rsqrt, variance, bias=EPSILON)
            result = nl.add(
                nl.multiply(nl.multiply(nl.subtract(tile, mean, nl.float32), factor), gains),
                offsets,
                nl.bfloat16,
            )
            nl.store(out[image, nl.ds(row, 128)], result)
    return out

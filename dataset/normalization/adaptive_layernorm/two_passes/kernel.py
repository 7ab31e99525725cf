import nki
import nki.isa as nisa
import nki.language as nl

EPSILON = 1e-06


@nki.jit
def kernel(x, scale, shift):
    batch, rows, columns = x.shape
    out = nl.ndarray(x.shape, nl.bfloat16, nl.shared_hbm)
    for image in range(batch):
        gains, offsets = (
            nl.add(nl.load(scale[image].broadcast(0, 128)), 1.0),
            nl.load(shift[image].broadcast(0, 128)),
        )
        for row in range(0, rows, 128):
            tile, factor = (nl.load(x[image, nl.ds(row, 128)]), nl.ndarray((128, 1), nl.float32, nl.sbuf))
            parts, moments = (
                nl.ndarray((128, columns // 512, 6), nl.float32, nl.sbuf),
                nl.ndarray((128, 2), nl.float32, nl.sbuf),
            )
            for part in range(columns // 512):
                nisa.bn_stats(parts[:, part], tile[:, nl.ds(512 * part, 512)])
            nisa.bn_aggr(moments, parts)
            mean, variance = (moments[:, :1], moments[:, 1:])
            nisa.activation(factor, nl.rsqrt, variance, bias=EPSILON)
            scaled, result = (
                nl.ndarray(tile.shape, nl.float32, nl.sbuf),
                nl.ndarray(tile.shape, nl.bfloat16, nl.sbuf),
            )
            nisa.scalar_tensor_tensor(scaled, tile, nl.subtract, mean, nl.multiply, gains)
            nisa.scalar_tensor_tensor(result, scaled, nl.multiply, factor, nl.add, offsets)
            nl.store(out[image, nl.ds(row, 128)], result)
    return out

import nki
import nki.language as nl


@nki.jit
def kernel(codes, scale, offset):
    rows, columns = codes.shape
    blocks = columns // 128
    out = nl.ndarray(codes.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, rows, 128):
        tile = nl.load(codes[nl.ds(row, 128)]).reshape((128, blocks, 128))
        a, b = (nl.load(scale[nl.ds(row, 128)]), nl.load(offset[nl.ds(row, 128)]))
        result = nl.add(nl.multiply(tile, a.expand_dim(2), nl.float32), b.expand_dim(2), nl.bfloat16)
        nl.store(out[nl.ds(row, 128)], result.reshape((128, columns)))
    return out

import nki
import nki.isa as nisa
import nki.language as nl

BAND = 8


@nki.jit
def kernel(x):
    channels, height, width = x.shape
    out = nl.ndarray((channels, height // 2, width // 2), nl.bfloat16, nl.shared_hbm)
    for row in range(0, channels, 128):
        for top in range(0, height, BAND):
            tile = nl.load(x[nl.ds(row, 128), nl.ds(top, BAND)])
            blocks = tile.reshape((128, BAND // 2, 2, width // 2, 2)).permute((0, 1, 3, 2, 4))
            total = nl.sum(blocks, (3, 4), nl.float32)
            result = nl.ndarray(total.shape, nl.bfloat16, nl.sbuf)
            nisa.tensor_scalar(result, total, nl.multiply, 0.25)
            nl.store(out[nl.ds(row, 128), nl.ds(top // 2, BAND // 2)], result)
    return out

import nki
import nki.isa as nisa
import nki.language as nl

BAND = 32


@nki.jit
def kernel(x):
    channels, height, width = x.shape
    out = nl.ndarray((channels, height // 2, width // 2), nl.bfloat16, nl.shared_hbm)
    for row in range(0, channels, 128):
        for top in range(0, height, BAND):
            tile = nl.load(x[nl.ds(row, 128), nl.ds(top, BAND)])
            pairs = nl.add(tile[:, ::2], tile[:, 1::2], nl.float32)
            total = nl.add(pairs[:, :, ::2], pairs[:, :, 1::2])
            result = nl.ndarray(total.shape, nl.bfloat16, nl.sbuf)
            nisa.tensor_scalar(result, total, nl.multiply, 0.25)
            nl.store(out[nl.ds(row, 128), nl.ds(top // 2, BAND // 2)], result)
    return out

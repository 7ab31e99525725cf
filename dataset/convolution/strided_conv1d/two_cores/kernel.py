import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x, w):
    taps, channels, filters = w.shape
    length, steps = (x.shape[1] // 2, channels // 128)
    out = nl.ndarray((filters, length), nl.bfloat16, nl.shared_hbm)
    weights = nl.load(
        w.reshape((taps * channels, filters))
        .reshape_dim(0, (w.reshape((taps * channels, filters)).shape[0] // 128, 128))
        .permute((1, 0, 2))
    )
    for row in range(128 * nl.program_id(0), filters, 128 * nl.num_programs()):
        for start in range(0, length, 512):
            total = nl.ndarray((128, 512), nl.float32, nl.psum)
            for step in range(steps):
                window = nl.load(x[nl.ds(128 * step, 128), nl.ds(2 * start, 1025)])
                for tap in range(taps):
                    moving = window[:, tap : tap + 1023 : 2]
                    nisa.nc_matmul(total, weights[:, tap * steps + step, nl.ds(row, 128)], moving)
            result = nl.ndarray(total.shape, nl.bfloat16, nl.sbuf)
            nisa.activation(result, nl.relu, total)
            nl.store(out[nl.ds(row, 128), nl.ds(start, 512)], result)
    return out

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x_t, w, scale):
    depth, tokens = x_t.shape
    half = w.shape[1]
    out = nl.ndarray((tokens, 2 * half), nl.bfloat16, nl.shared_hbm)
    inputs = nl.load(x_t.reshape_dim(0, (x_t.shape[0] // 128, 128)).permute((1, 0, 2)))
    for side in range(2):
        for column in range(0, half, 512):
            place = nl.ds(side * half + column, 512)
            total = nl.ndarray((tokens, 512), nl.float32, nl.psum)
            for step in range(depth // 128):
                pairs = nl.load(w[nl.ds(128 * step, 128), nl.ds(column, 512)])
                nibbles = nl.right_shift(pairs, 4) if side else nl.bitwise_and(pairs, 15)
                codes = nl.subtract(nibbles, 8.0, nl.bfloat16)
                nisa.nc_matmul(
                    total,
                    inputs[:, step],
                    nl.multiply(codes, nl.load(scale[nl.ds(step, 1), place].broadcast(0, 128))),
                )
            nl.store(out[:, place], nl.copy(total, nl.bfloat16))
    return out

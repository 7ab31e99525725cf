import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x, mask):
    batch, length, depth = x.shape
    steps = length // 128
    out = nl.ndarray((batch, depth), nl.float32, nl.shared_hbm)
    for sentence in range(batch):
        tokens = nl.load(x[sentence].reshape((128, steps, depth)))
        kept = nl.load(mask[sentence].reshape((128, steps)))
        bank = nl.ndarray((1, depth), nl.float32, nl.psum)
        for step in range(steps):
            nisa.nc_matmul(bank, kept[:, nl.ds(step, 1)], tokens[:, step])
        total = nl.copy(bank)
        squares = nl.ndarray((1, 1), nl.float32, nl.sbuf)
        nisa.activation_reduce(
            nl.ndarray(total.shape, nl.float32, nl.sbuf), nl.square, total, nl.add, squares
        )
        nl.store(out[nl.ds(sentence, 1)], nl.multiply(total, nl.rsqrt(squares)))
    return out

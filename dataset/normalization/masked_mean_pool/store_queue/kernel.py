import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x, mask):
    batch, length, depth = x.shape
    steps = length // 128
    out = nl.ndarray((batch, depth), nl.float32, nl.shared_hbm)
    masks = nl.load(mask.reshape((batch, 128, steps)).permute((1, 0, 2)))
    for sentence in range(batch):
        tokens = nl.load(x[sentence].reshape((128, steps, depth)))
        kept = masks[:, sentence]
        bank = nl.ndarray((1, depth), nl.float32, nl.psum)
        for step in range(steps):
            nisa.nc_matmul(bank, kept[:, nl.ds(step, 1)], tokens[:, step])
        total = nl.copy(bank)
        squares = nl.ndarray((1, 1), nl.float32, nl.sbuf)
        nisa.activation_reduce(
            nl.ndarray(total.shape, nl.float32, nl.sbuf), nl.square, total, nl.add, squares
        )
        nisa.dma_copy(
            out[nl.ds(sentence, 1)],
            nl.multiply(total, nl.rsqrt(squares)),
            dge_mode=nisa.dge_mode.hwdge,
            engine=nisa.engine.scalar,
        )
    return out

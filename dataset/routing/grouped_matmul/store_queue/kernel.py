import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x_t, w, experts):
    blocks = x_t.shape[0]
    count, depth, columns = w.shape
    steps = depth // 128
    out = nl.ndarray((blocks, 128, columns), nl.bfloat16, nl.shared_hbm)
    names = nl.load(experts)
    # Each partition takes neighbouring rows of both operands, which keeps the runs long.
    matrices = w.reshape((count, 128, steps, columns))
    for block in range(blocks):
        tokens, weights = (
            nl.load(x_t[block].reshape((128, steps, 128))),
            nl.ndarray((128, steps, columns), nl.bfloat16, nl.sbuf),
        )
        name = names[:, nl.ds(block, 1)]
        nisa.dma_copy(weights, matrices.select(0, name))
        for column in range(0, columns, 512):
            total = nl.ndarray((128, 512), nl.float32, nl.psum)
            for step in range(steps):
                nisa.nc_matmul(total, tokens[:, step], weights[:, step, nl.ds(column, 512)])
            nisa.dma_copy(
                out[block, :, nl.ds(column, 512)],
                nl.copy(total, nl.bfloat16),
                dge_mode=nisa.dge_mode.hwdge,
                engine=nisa.engine.scalar,
            )
    return out

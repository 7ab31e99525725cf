import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(target, draft):
    out = nl.ndarray(target.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, target.shape[0], 128):
        gap = nl.subtract(nl.load(target[nl.ds(row, 128)]), nl.load(draft[nl.ds(row, 128)]), nl.bfloat16)
        excess, total = (nl.ndarray(gap.shape, gap.dtype, nl.sbuf), nl.ndarray((128, 1), nl.float32, nl.sbuf))
        nisa.activation_reduce(excess, nl.relu, gap, nl.add, total)
        nisa.dma_copy(
            out[nl.ds(row, 128)],
            nl.multiply(excess, nl.reciprocal(total), nl.bfloat16),
            dge_mode=nisa.dge_mode.hwdge,
            engine=nisa.engine.scalar,
        )
    return out

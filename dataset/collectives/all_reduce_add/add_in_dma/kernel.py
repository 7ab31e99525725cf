import nki
import nki.collectives as ncc
import nki.isa as nisa
import nki.language as nl

RANKS = [[0, 1, 2, 3]]


@nki.jit
def kernel(partial, residual):
    out = nl.ndarray(partial.shape, partial.dtype, nl.shared_hbm)
    sent = nl.ndarray(partial.shape, partial.dtype, nl.private_hbm, name="sent")
    total = nl.ndarray(partial.shape, partial.dtype, nl.private_hbm, name="total")
    nisa.dma_copy(dst=sent, src=partial)
    ncc.all_reduce([sent], [total], ncc.ReplicaGroup(RANKS), nl.add)
    nisa.dma_compute(dst=out, srcs=[total, residual], reduce_op=nl.add)
    return out

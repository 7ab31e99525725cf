import nki
import nki.collectives as ncc
import nki.isa as nisa
import nki.language as nl

RANKS = [[0, 1, 2, 3]]


@nki.jit
def kernel(partial, residual):
    rows = partial.shape[0]
    out = nl.ndarray(partial.shape, partial.dtype, nl.shared_hbm)
    sent = nl.ndarray(partial.shape, partial.dtype, nl.private_hbm, name="sent")
    total = nl.ndarray(partial.shape, partial.dtype, nl.private_hbm, name="total")
    nisa.dma_copy(dst=sent, src=partial)
    ncc.all_reduce([sent], [total], ncc.ReplicaGroup(RANKS), nl.add)
    for row in range(0, rows, 128):
        tile = nl.ds(row, 128)
        nl.store(out[tile], nl.add(nl.load(total[tile]), nl.load(residual[tile])))
    return out

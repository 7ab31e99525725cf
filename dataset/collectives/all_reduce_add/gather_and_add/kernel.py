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
    parts = nl.ndarray((4 * rows, partial.shape[1]), partial.dtype, nl.private_hbm, name="parts")
    nisa.dma_copy(dst=sent, src=partial)
    ncc.all_gather([sent], [parts], ncc.ReplicaGroup(RANKS), 0)
    for row in range(0, rows, 128):
        total = nl.load(residual[nl.ds(row, 128)])
        for rank in range(4):
            total = nl.add(total, nl.load(parts[nl.ds(rank * rows + row, 128)]))
        nl.store(out[nl.ds(row, 128)], total)
    return out

import nki
import nki.collectives as ncc
import nki.isa as nisa
import nki.language as nl

RANKS = [[0, 1, 2, 3]]


@nki.jit
def kernel(partial, residual):
    rows, columns = partial.shape
    out = nl.ndarray(partial.shape, partial.dtype, nl.shared_hbm)
    for row in range(0, rows, 128):
        sent = nl.ndarray((128, columns), partial.dtype, nl.private_hbm, name=f"sent_{row}")
        total = nl.ndarray((128, columns), partial.dtype, nl.private_hbm, name=f"total_{row}")
        nisa.dma_copy(dst=sent, src=partial[nl.ds(row, 128)])
        ncc.all_reduce([sent], [total], ncc.ReplicaGroup(RANKS), nl.add)
        nl.store(out[nl.ds(row, 128)], nl.add(nl.load(total), nl.load(residual[nl.ds(row, 128)])))
    return out

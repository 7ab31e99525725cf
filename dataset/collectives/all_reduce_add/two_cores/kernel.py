import nki
import nki.collectives as ncc
import nki.isa as nisa
import nki.language as nl

try:
    from nki.lnc import core_barrier
except ImportError:  # Before NKI 0.8
    from nki.isa import core_barrier

RANKS = [[0, 1, 2, 3]]


@nki.jit
def kernel(partial, residual):
    rows = partial.shape[0]
    out = nl.ndarray(partial.shape, partial.dtype, nl.shared_hbm)
    sent = nl.ndarray(partial.shape, partial.dtype, nl.shared_hbm, name="sent")
    total = nl.ndarray(partial.shape, partial.dtype, nl.shared_hbm, name="total")
    share = rows // nl.num_programs()
    mine = nl.ds(share * nl.program_id(0), share)
    nisa.dma_copy(dst=sent[mine], src=partial[mine])
    core_barrier(sent, (0, 1))
    ncc.all_reduce([sent], [total], ncc.ReplicaGroup(RANKS), nl.add)
    for row in range(128 * nl.program_id(0), rows, 128 * nl.num_programs()):
        tile = nl.ds(row, 128)
        nl.store(out[tile], nl.add(nl.load(total[tile]), nl.load(residual[tile])))
    return out

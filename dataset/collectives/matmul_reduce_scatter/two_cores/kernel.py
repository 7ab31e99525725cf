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
def kernel(left_t, right):
    depth, rows = left_t.shape
    columns = right.shape[1]
    out = nl.ndarray((rows // 4, columns), right.dtype, nl.shared_hbm)
    lefts = nl.load(left_t.reshape((depth // 128, 128, rows)).permute((1, 0, 2)))
    rights = nl.load(right.reshape((depth // 128, 128, columns)).permute((1, 0, 2)))
    partial = nl.ndarray((rows, columns), out.dtype, nl.shared_hbm, name="partial")
    multiply_into(partial, lefts, rights)
    core_barrier(partial, (0, 1))
    total = nl.ndarray(out.shape, partial.dtype, nl.shared_hbm, name="total")
    ncc.reduce_scatter([partial], [total], ncc.ReplicaGroup(RANKS), 0, nl.add)
    share = out.shape[0] // nl.num_programs()
    mine = nl.ds(share * nl.program_id(0), share)
    nisa.dma_copy(dst=out[mine], src=total[mine])
    return out


def multiply_into(partial, lefts, rights):
    rows, columns = partial.shape
    for row in range(128 * nl.program_id(0), rows, 128 * nl.num_programs()):
        result = nl.ndarray((128, columns), partial.dtype, nl.sbuf)
        for column in range(0, columns, 512):
            total = nl.ndarray((128, 512), nl.float32, nl.psum)
            for step in range(lefts.shape[1]):
                nisa.nc_matmul(total, lefts[:, step, nl.ds(row, 128)], rights[:, step, nl.ds(column, 512)])
            nisa.tensor_copy(dst=result[:, nl.ds(column, 512)], src=total)
        nl.store(partial[nl.ds(row, 128)], result)

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(query_t, documents_t):
    count, _, length = documents_t.shape
    out = nl.ndarray((count, 1), nl.float32, nl.shared_hbm)
    query, ones = (nl.load(query_t), nl.ones((128, 1), nl.float32))
    group = 1
    first, share = (0, count)
    for start in range(0, share, group):
        documents = nl.load(documents_t[nl.ds(first + start, group)].permute((1, 0, 2)))
        bank = nl.ndarray((128, group, length), nl.float32, nl.psum)
        nisa.nc_matmul(bank, query, documents)
        peaks = nl.ndarray((128, group), nl.float32, nl.sbuf)
        nisa.tensor_reduce(peaks, nl.maximum, bank, 2)
        nl.store(out[nl.ds(first + start, group)], nl.copy(nl.matmul(peaks, ones, True)))
    return out

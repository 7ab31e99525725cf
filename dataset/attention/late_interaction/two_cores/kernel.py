import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(query_t, documents_t):
    count, _, length = documents_t.shape
    out = nl.ndarray((count, 1), nl.float32, nl.shared_hbm)
    query, ones = (nl.load(query_t), nl.ones((128, 1), nl.float32))
    group = 512 // length
    first, share = (count // nl.num_programs() * nl.program_id(0), count // nl.num_programs())
    best = nl.ndarray((128, share), nl.float32, nl.sbuf)
    for start in range(0, share, group):
        documents = nl.load(documents_t[nl.ds(first + start, group)].permute((1, 0, 2)))
        bank = nl.ndarray((128, group, length), nl.float32, nl.psum)
        nisa.nc_matmul(bank, query, documents)
        peaks = best[:, nl.ds(start, group)]
        nisa.tensor_reduce(peaks, nl.maximum, bank, 2)
    nl.store(out[nl.ds(first, share)], nl.copy(nl.matmul(best, ones, True)))
    return out

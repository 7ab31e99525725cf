import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(q_t, k_t, v, table):
    batch, depth, group = q_t.shape
    pages = table.shape[1]
    out = nl.ndarray((batch, group, depth), nl.bfloat16, nl.shared_hbm)
    for sequence in range(batch):
        queries, names = (nl.load(q_t[sequence]), nl.load(table[nl.ds(sequence, 1)]))
        scores = nl.ndarray((group, pages * 128), nl.float32, nl.sbuf)
        for page in range(pages):
            bank = nl.ndarray((group, 128), nl.float32, nl.psum)
            nisa.nc_matmul(bank, queries, fetch(k_t, names[:, nl.ds(page, 1)]))
            nisa.activation(scores[:, nl.ds(128 * page, 128)], nl.copy, bank, scale=depth ** (-0.5))
        weights = nl.softmax(scores, 1, nl.bfloat16)
        product = nl.ndarray((group, depth), nl.float32, nl.psum)
        for page in range(pages):
            turned = nl.copy(nl.transpose(weights[:, nl.ds(128 * page, 128)]))
            nisa.nc_matmul(product, turned, fetch(v, names[:, nl.ds(page, 1)]))
        result = nl.copy(product, nl.bfloat16)
        nl.store(out[sequence], result)
    return out


def fetch(pool, name):
    tile = nl.ndarray(pool.shape[1:], pool.dtype, nl.sbuf)
    nisa.dma_copy(tile, pool.select(0, name), dge_mode=nisa.dge_mode.hwdge)
    return tile

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(q_t, cache):
    batch, length, depth = cache.shape
    out = nl.ndarray((batch, 128, depth), nl.bfloat16, nl.shared_hbm)
    for sequence in range(batch):
        queries, values = (
            nl.load(q_t[sequence].reshape_dim(0, (q_t[sequence].shape[0] // 128, 128)).permute((1, 0, 2))),
            nl.load(
                cache[sequence].reshape_dim(0, (cache[sequence].shape[0] // 128, 128)).permute((1, 0, 2))
            ),
        )
        scores = nl.ndarray((128, length), nl.float32, nl.sbuf)
        for start in range(0, length, 512):
            bank = nl.ndarray((128, 512), nl.float32, nl.psum)
            for step in range(depth // 128):
                turned = nl.ndarray((128, 512), nl.bfloat16, nl.psum)
                for part in range(0, 512, 128):
                    nisa.nc_transpose(
                        turned[:, nl.ds(part, 128)], values[:, (start + part) // 128, nl.ds(128 * step, 128)]
                    )
                keys = nl.copy(turned)
                nisa.nc_matmul(bank, queries[:, step], keys)
            nisa.activation(scores[:, nl.ds(start, 512)], nl.copy, bank, scale=depth ** (-0.5))
        weights = nl.softmax(scores, 1, nl.bfloat16)
        product = nl.ndarray((128, depth), nl.float32, nl.psum)
        for part in range(0, length, 128):
            block = nl.copy(nl.transpose(weights[:, nl.ds(part, 128)]))
            nisa.nc_matmul(product, block, values[:, part // 128])
        result = nl.copy(product, nl.bfloat16)
        nl.store(out[sequence], result)
    return out

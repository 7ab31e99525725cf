import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(q_t, cache):
    batch, length, depth = cache.shape
    out = nl.ndarray((batch, 128, depth), nl.bfloat16, nl.shared_hbm)
    for sequence in range(nl.program_id(0), batch, nl.num_programs()):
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
                keys = nl.load_transpose2d(cache[sequence, nl.ds(start, 512), nl.ds(128 * step, 128)])
                nisa.nc_matmul(bank, queries[:, step], keys)
            nisa.activation(scores[:, nl.ds(start, 512)], nl.copy, bank, scale=depth ** (-0.5))
        weights, total = (
            nl.ndarray(scores.shape, nl.bfloat16, nl.sbuf),
            nl.ndarray((128, 1), nl.float32, nl.sbuf),
        )
        nisa.activation_reduce(
            weights,
            nl.exp,
            scores,
            nl.add,
            total,
            bias=nl.multiply(nl.max(scores, 1, nl.float32, keepdims=True), -1.0),
        )
        product = nl.ndarray((128, depth), nl.float32, nl.psum)
        for part in range(0, length, 128):
            block = nl.copy(nl.transpose(weights[:, nl.ds(part, 128)]))
            nisa.nc_matmul(product, block, values[:, part // 128])
        result = nl.ndarray(product.shape, nl.bfloat16, nl.sbuf)
        nisa.activation(result, nl.copy, product, scale=nl.reciprocal(total))
        nl.store(out[sequence], result)
    return out

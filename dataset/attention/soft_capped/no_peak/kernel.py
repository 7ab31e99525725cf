import nki
import nki.isa as nisa
import nki.language as nl

CAP = 20.0


@nki.jit
def kernel(q_t, k_t, v):
    heads, length, depth = v.shape
    out = nl.ndarray(v.shape, nl.bfloat16, nl.shared_hbm)
    for head in range(heads):
        queries, keys, values = (
            nl.load(q_t[head]),
            nl.load(k_t[head]),
            nl.load(v[head].reshape_dim(0, (v[head].shape[0] // 128, 128)).permute((1, 0, 2))),
        )
        for row in range(0, length, 128):
            bank, capped = (
                nl.ndarray((128, length), nl.float32, nl.psum),
                nl.ndarray((128, length), nl.float32, nl.sbuf),
            )
            nisa.nc_matmul(bank, queries[:, nl.ds(row, 128)], keys)
            nisa.activation(capped, nl.tanh, bank, scale=depth ** (-0.5) / CAP)
            # The cap bounds the scores, so their exponentials cannot overflow.
            weights, total = (
                nl.ndarray(capped.shape, nl.bfloat16, nl.sbuf),
                nl.ndarray((128, 1), nl.float32, nl.sbuf),
            )
            nisa.activation_reduce(weights, nl.exp, capped, nl.add, total, scale=CAP)
            product = nl.ndarray((128, depth), nl.float32, nl.psum)
            for part in range(0, length, 128):
                nisa.nc_matmul(
                    product, nl.copy(nl.transpose(weights[:, nl.ds(part, 128)])), values[:, part // 128]
                )
            result = nl.ndarray(product.shape, nl.bfloat16, nl.sbuf)
            nisa.tensor_scalar(result, product, nl.multiply, nl.reciprocal(total))
            nl.store(out[head, nl.ds(row, 128)], result)
    return out

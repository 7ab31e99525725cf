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
            weights = nl.softmax(nl.multiply(capped, CAP), 1, nl.bfloat16)
            product = nl.ndarray((128, depth), nl.float32, nl.psum)
            for part in range(0, length, 128):
                nisa.nc_matmul(
                    product, nl.copy(nl.transpose(weights[:, nl.ds(part, 128)])), values[:, part // 128]
                )
            result = nl.copy(product, nl.bfloat16)
            nl.store(out[head, nl.ds(row, 128)], result)
    return out

import nki
import nki.isa as nisa
import nki.language as nl

WINDOW = 128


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
            first = max(0, row - WINDOW)
            width = row + 128 - first
            scores = nl.ndarray((128, width), nl.float32, nl.sbuf)
            for start in range(0, width, 512):
                size = min(512, width - start)
                bank = nl.ndarray((128, size), nl.float32, nl.psum)
                nisa.nc_matmul(bank, queries[:, nl.ds(row, 128)], keys[:, nl.ds(first + start, size)])
                nisa.activation(scores[:, nl.ds(start, size)], nl.copy, bank, scale=depth ** (-0.5))
            own = scores[:, nl.ds(row - first, 128)]
            nisa.affine_select(own, [[-1, 128]], 1, own, -1e30, nl.greater_equal)
            if row:
                oldest = scores[:, :128]
                nisa.affine_select(oldest, [[1, 128]], -1, oldest, -1e30, nl.greater)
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
            for part in range(0, width, 128):
                nisa.nc_matmul(
                    product,
                    nl.copy(nl.transpose(weights[:, nl.ds(part, 128)])),
                    values[:, (first + part) // 128],
                )
            result = nl.ndarray(product.shape, nl.bfloat16, nl.sbuf)
            nisa.activation(result, nl.copy, product, scale=nl.reciprocal(total))
            nl.store(out[head, nl.ds(row, 128)], result)
    return out

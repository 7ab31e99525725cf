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
            first = 0
            width = row + 128 - first
            scores = nl.ndarray((128, width), nl.float32, nl.sbuf)
            for start in range(0, width, 512):
                size = min(512, width - start)
                bank = nl.ndarray((128, size), nl.float32, nl.psum)
                nisa.nc_matmul(bank, queries[:, nl.ds(row, 128)], keys[:, nl.ds(first + start, size)])
                nisa.activation(scores[:, nl.ds(start, size)], nl.copy, bank, scale=depth ** (-0.5))
            nisa.affine_select(scores, [[-1, width]], 1, scores, -1e30, nl.greater_equal, row - first)
            nisa.affine_select(scores, [[1, width]], -1, scores, -1e30, nl.greater, WINDOW + first - row)
            weights = nl.softmax(scores, 1, nl.bfloat16)
            product = nl.ndarray((128, depth), nl.float32, nl.psum)
            for part in range(0, width, 128):
                nisa.nc_matmul(
                    product,
                    nl.copy(nl.transpose(weights[:, nl.ds(part, 128)])),
                    values[:, (first + part) // 128],
                )
            result = nl.copy(product, nl.bfloat16)
            nl.store(out[head, nl.ds(row, 128)], result)
    return out

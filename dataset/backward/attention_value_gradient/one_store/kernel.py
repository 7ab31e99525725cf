import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(q_t, k_t, dy, log_sums):
    heads, length, depth = dy.shape
    out = nl.ndarray(dy.shape, nl.bfloat16, nl.shared_hbm)
    for head in range(heads):
        queries, keys = (nl.load(q_t[head]), nl.load(k_t[head]))
        grads, shifts = (
            nl.load(dy[head].reshape_dim(0, (dy[head].shape[0] // 128, 128)).permute((1, 0, 2))),
            nl.multiply(
                nl.load(
                    log_sums[head].reshape_dim(0, (log_sums[head].shape[0] // 128, 128)).permute((1, 0, 2))
                ),
                -1.0,
            ),
        )
        blocks, gradients = ([], [])
        for row in range(0, length, 128):
            scores, weights = (
                nl.ndarray((128, length), nl.float32, nl.psum),
                nl.ndarray((128, length), nl.bfloat16, nl.sbuf),
            )
            nisa.nc_matmul(scores, queries[:, nl.ds(row, 128)], keys)
            shift = shifts[:, row // 128]
            nisa.activation(weights, nl.exp, scores, bias=shift, scale=depth ** (-0.5))
            blocks.append(weights)
            gradients.append(grads[:, row // 128])
        result = nl.ndarray((128, length // 128, depth), nl.bfloat16, nl.sbuf)
        for row in range(0, length, 128):
            total = nl.ndarray((128, depth), nl.float32, nl.psum)
            for step in range(len(blocks)):
                nisa.nc_matmul(total, blocks[step][:, nl.ds(row, 128)], gradients[step])
            nisa.tensor_copy(result[:, row // 128], total)
        nl.store(out[head].reshape((length // 128, 128, depth)).permute((1, 0, 2)), result)
    return out

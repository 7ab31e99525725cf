import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(q_t, k_t, dy, log_sums):
    heads, length, depth = dy.shape
    out = nl.ndarray(dy.shape, nl.bfloat16, nl.shared_hbm)
    for head in range(heads):
        queries, keys = (nl.load(q_t[head]), nl.load(k_t[head]))
        blocks, gradients = ([], [])
        for row in range(0, length, 128):
            scores, weights = (
                nl.ndarray((128, length), nl.float32, nl.psum),
                nl.ndarray((128, length), nl.bfloat16, nl.sbuf),
            )
            nisa.nc_matmul(scores, queries[:, nl.ds(row, 128)], keys)
            shift = nl.multiply(nl.load(log_sums[head, nl.ds(row, 128)]), -1.0)
            nisa.activation(weights, nl.exp, nl.add(nl.multiply(nl.copy(scores), depth ** (-0.5)), shift))
            blocks.append(weights)
            gradients.append(nl.load(dy[head, nl.ds(row, 128)]))
        for row in range(0, length, 128):
            total = nl.ndarray((128, depth), nl.float32, nl.psum)
            for step in range(len(blocks)):
                nisa.nc_matmul(total, blocks[step][:, nl.ds(row, 128)], gradients[step])
            nl.store(out[head, nl.ds(row, 128)], nl.copy(total, nl.bfloat16))
    return out

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(logits):
    rows = logits.shape[0]
    out = nl.ndarray((rows, 1), nl.float32, nl.shared_hbm)
    for row in range(0, rows, 128):
        tile = nl.load(logits[nl.ds(row, 128)])
        peak, weights, total = (
            nl.max(tile, 1, nl.float32, keepdims=True),
            nl.ndarray(tile.shape, nl.float32, nl.sbuf),
            nl.ndarray((128, 1), nl.float32, nl.sbuf),
        )
        nisa.exponential(weights, tile, peak, total, nisa.reduce_cmd.reset_reduce)
        log_sum = nl.add(nl.log(total), peak)
        dot = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.scalar_tensor_tensor(
            weights,
            weights,
            nl.multiply,
            1.0,
            nl.multiply,
            tile,
            reduce_cmd=nisa.reduce_cmd.reset_reduce,
            reduce_op=nl.add,
            reduce_res=dot,
        )
        entropy = nl.subtract(log_sum, nl.multiply(dot, nl.reciprocal(total)))
        nl.store(out[nl.ds(row, 128)], entropy)
    return out

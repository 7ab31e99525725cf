import nki
import nki.isa as nisa
import nki.language as nl

LEAST = 0.05


@nki.jit
def kernel(logits):
    out = nl.ndarray(logits.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, logits.shape[0], 128):
        tile = nl.load(logits[nl.ds(row, 128)])
        weights = nl.ndarray(tile.shape, nl.float32, nl.sbuf)
        nisa.activation(
            weights, nl.exp, tile, bias=nl.multiply(nl.max(tile, 1, nl.float32, keepdims=True), -1.0)
        )
        kept, total = (nl.ndarray(tile.shape, nl.float32, nl.sbuf), nl.ndarray((128, 1), nl.float32, nl.sbuf))
        nisa.scalar_tensor_tensor(
            kept,
            weights,
            nl.greater_equal,
            LEAST,
            nl.multiply,
            weights,
            reduce_cmd=nisa.reduce_cmd.reset_reduce,
            reduce_op=nl.add,
            reduce_res=total,
        )
        result = nl.ndarray(tile.shape, nl.bfloat16, nl.sbuf)
        nisa.tensor_scalar(result, kept, nl.multiply, nl.reciprocal(total))
        nl.store(out[nl.ds(row, 128)], result)
    return out

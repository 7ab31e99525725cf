import nki
import nki.isa as nisa
import nki.language as nl

LEAST = 0.05


@nki.jit
def kernel(logits):
    out = nl.ndarray(logits.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, logits.shape[0], 128):
        tile = nl.load(logits[nl.ds(row, 128)])
        weights = nl.exp(nl.subtract(tile, nl.max(tile, 1, nl.float32, keepdims=True), nl.float32))
        kept = nl.multiply(nl.greater_equal(weights, LEAST), weights)
        total = nl.sum(kept, 1, nl.float32, keepdims=True)
        result = nl.ndarray(tile.shape, nl.bfloat16, nl.sbuf)
        nisa.tensor_scalar(result, kept, nl.multiply, nl.reciprocal(total))
        nl.store(out[nl.ds(row, 128)], result)
    return out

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
        nisa.activation_reduce(weights, nl.exp, tile, nl.add, total, bias=nl.multiply(peak, -1.0))
        log_sum = nl.add(nl.log(total), peak)
        entropy = nl.sum(
            nl.multiply(nl.multiply(weights, nl.reciprocal(total)), nl.subtract(log_sum, tile, nl.float32)),
            1,
            nl.float32,
            keepdims=True,
        )
        nl.store(out[nl.ds(row, 128)], entropy)
    return out

import nki
import nki.isa as nisa
import nki.language as nl

SMOOTHING = 0.1


@nki.jit
def kernel(logits, labels, log_sums):
    rows, columns = logits.shape
    out = nl.ndarray(logits.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, rows, 128):
        tile, label, log_sum = (
            nl.load(logits[nl.ds(row, 128)]),
            nl.copy(nl.load(labels[nl.ds(row, 128)]), nl.float32),
            nl.load(log_sums[nl.ds(row, 128)]),
        )
        classes = nl.ndarray((128, columns), nl.float32, nl.sbuf)
        nisa.iota(classes, [[1, columns]])
        shares = nl.ndarray(tile.shape, nl.float32, nl.sbuf)
        nisa.activation(shares, nl.exp, tile, bias=nl.multiply(log_sum, -1.0))
        target, result = (
            nl.ndarray(tile.shape, nl.float32, nl.sbuf),
            nl.ndarray(tile.shape, nl.bfloat16, nl.sbuf),
        )
        nisa.tensor_scalar(target, classes, nl.equal, label, op1=nl.multiply, operand1=1 - SMOOTHING)
        nisa.scalar_tensor_tensor(result, shares, nl.subtract, SMOOTHING / columns, nl.subtract, target)
        nl.store(out[nl.ds(row, 128)], result)
    return out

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
        shares = nl.exp(nl.subtract(tile, log_sum, nl.float32))
        target = nl.add(nl.multiply(nl.equal(classes, label), 1 - SMOOTHING), SMOOTHING / columns)
        result = nl.subtract(shares, target, nl.bfloat16)
        nl.store(out[nl.ds(row, 128)], result)
    return out

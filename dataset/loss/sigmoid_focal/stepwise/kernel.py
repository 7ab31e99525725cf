import nki
import nki.language as nl


@nki.jit
def kernel(logits, targets):
    rows = logits.shape[0]
    out = nl.ndarray((rows, 1), nl.float32, nl.shared_hbm)
    for row in range(0, rows, 128):
        x, y = (nl.load(logits[nl.ds(row, 128)]), nl.load(targets[nl.ds(row, 128)]))
        wrong = nl.multiply(nl.subtract(1.0, nl.multiply(y, 2.0)), x)
        miss, surprise = (nl.sigmoid(wrong, nl.float32), nl.softplus(wrong, nl.float32))
        weight = nl.multiply(miss, miss)
        total = nl.sum(nl.multiply(weight, surprise), 1, nl.float32, keepdims=True)
        nl.store(out[nl.ds(row, 128)], total)
    return out

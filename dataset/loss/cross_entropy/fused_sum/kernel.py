import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(logits, labels):
    rows, columns = logits.shape
    out = nl.ndarray(labels.shape, nl.float32, nl.shared_hbm)
    classes = nl.ndarray((128, columns), nl.float32, nl.sbuf)
    nisa.iota(classes, [[1, columns]])
    for row in range(0, rows, 128):
        tile, label = (nl.load(logits[nl.ds(row, 128)]), nl.load(labels[nl.ds(row, 128)]))
        peak = nl.max(tile, 1, nl.float32, keepdims=True)
        total = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.activation_reduce(
            nl.ndarray(tile.shape, nl.float32, nl.sbuf),
            nl.exp,
            tile,
            nl.add,
            total,
            bias=nl.multiply(peak, -1.0),
        )
        chosen = nl.sum(
            nl.multiply(nl.equal(classes, nl.copy(label, nl.float32)), tile), 1, nl.float32, keepdims=True
        )
        nl.store(out[nl.ds(row, 128)], nl.subtract(nl.add(nl.log(total), peak), chosen))
    return out

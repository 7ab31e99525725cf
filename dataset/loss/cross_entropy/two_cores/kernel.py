import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(logits, labels):
    rows = logits.shape[0]
    out = nl.ndarray(labels.shape, nl.float32, nl.shared_hbm)
    for row in range(128 * nl.program_id(0), rows, 128 * nl.num_programs()):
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
        chosen = nl.gather_flattened(tile, label.view(nl.uint32))
        nl.store(out[nl.ds(row, 128)], nl.subtract(nl.add(nl.log(total), peak), chosen))
    return out

import nki
import nki.language as nl


@nki.jit
def kernel(parts, log_sums):
    count, rows, depth = parts.shape
    out = nl.ndarray((rows, depth), nl.bfloat16, nl.shared_hbm)
    for row in range(0, rows, 128):
        weights = nl.softmax(nl.load(log_sums[nl.ds(row, 128)]), 1)
        total = nl.zeros((128, depth), nl.float32)
        for part in range(count):
            tile = nl.load(parts[part, nl.ds(row, 128)])
            total = nl.add(total, nl.multiply(tile, weights[:, nl.ds(part, 1)], nl.float32))
        nl.store(out[nl.ds(row, 128)], nl.copy(total, nl.bfloat16))
    return out

import nki
import nki.language as nl


@nki.jit
def kernel(parts, log_sums):
    count, rows, depth = parts.shape
    out = nl.ndarray((rows, depth), nl.bfloat16, nl.shared_hbm)
    for row in range(0, rows, 128):
        weights = nl.softmax(nl.load(log_sums[nl.ds(row, 128)]), 1)
        tiles = nl.load(parts[:, nl.ds(row, 128)].permute((1, 0, 2)))
        total = nl.zeros((128, depth), nl.float32)
        for part in range(count):
            tile = tiles[:, part]
            total = nl.add(total, nl.multiply(tile, weights[:, nl.ds(part, 1)], nl.float32))
        nl.store(out[nl.ds(row, 128)], nl.copy(total, nl.bfloat16))
    return out

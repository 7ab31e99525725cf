import nki
import nki.isa as nisa
import nki.language as nl

FACTOR, AMOUNT = (1.25, 0.25)


@nki.jit
def kernel(logits, counts):
    out = nl.ndarray(logits.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, logits.shape[0], 128):
        tile, seen = (nl.load(logits[nl.ds(row, 128)]), nl.load(counts[nl.ds(row, 128)]))
        lowered = nl.ndarray(tile.shape, nl.float32, nl.sbuf)
        nisa.scalar_tensor_tensor(
            lowered, tile, nl.multiply, FACTOR, nl.minimum, nl.multiply(tile, 1 / FACTOR, nl.float32)
        )
        lowered = nl.where(seen, lowered, tile, nl.float32)
        result = nl.ndarray(tile.shape, nl.bfloat16, nl.sbuf)
        nisa.scalar_tensor_tensor(result, seen, nl.multiply, -AMOUNT, nl.add, lowered)
        nl.store(out[nl.ds(row, 128)], result)
    return out

import nki
import nki.language as nl


@nki.jit
def kernel(target, draft):
    out = nl.ndarray(target.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, target.shape[0], 128):
        gap = nl.subtract(nl.load(target[nl.ds(row, 128)]), nl.load(draft[nl.ds(row, 128)]), nl.float32)
        excess = nl.maximum(gap, 0.0)
        total = nl.sum(excess, 1, nl.float32, keepdims=True)
        nl.store(out[nl.ds(row, 128)], nl.multiply(excess, nl.reciprocal(total), nl.bfloat16))
    return out

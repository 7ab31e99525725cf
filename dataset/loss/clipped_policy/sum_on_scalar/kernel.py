import nki
import nki.isa as nisa
import nki.language as nl

LOW, HIGH = (0.8, 1.2)


@nki.jit
def kernel(new, old, advantage):
    rows = new.shape[0]
    out = nl.ndarray((rows, 1), nl.float32, nl.shared_hbm)
    for row in range(0, rows, 128):
        gap = nl.subtract(nl.load(new[nl.ds(row, 128)]), nl.load(old[nl.ds(row, 128)]), nl.float32)
        ratio, gain = (nl.exp(gap), nl.load(advantage[nl.ds(row, 128)]))
        clipped = nl.ndarray(ratio.shape, nl.float32, nl.sbuf)
        nisa.tensor_scalar(clipped, ratio, nl.maximum, LOW, op1=nl.minimum, operand1=HIGH)
        least = nl.minimum(nl.multiply(ratio, gain), nl.multiply(clipped, gain))
        total = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.activation_reduce(least, nl.copy, least, nl.add, total)
        nl.store(out[nl.ds(row, 128)], total)
    return out

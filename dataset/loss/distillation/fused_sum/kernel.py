import nki
import nki.isa as nisa
import nki.language as nl

COOLING = 0.5


@nki.jit
def kernel(student, teacher):
    rows = student.shape[0]
    out = nl.ndarray((rows, 1), nl.float32, nl.shared_hbm)
    for row in range(0, rows, 128):
        s, t = (nl.load(student[nl.ds(row, 128)]), nl.load(teacher[nl.ds(row, 128)]))
        s_log_sum = exponentials(s)[2]
        weights, total, t_log_sum = exponentials(t)
        gap = nl.subtract(
            nl.subtract(nl.multiply(t, COOLING, nl.float32), t_log_sum),
            nl.subtract(nl.multiply(s, COOLING, nl.float32), s_log_sum),
        )
        loss = nl.sum(
            nl.multiply(nl.multiply(weights, nl.reciprocal(total)), gap), 1, nl.float32, keepdims=True
        )
        nl.store(out[nl.ds(row, 128)], loss)
    return out


def exponentials(tile):
    shift = nl.multiply(nl.max(tile, 1, nl.float32, keepdims=True), -COOLING)
    weights, total = (nl.ndarray(tile.shape, nl.float32, nl.sbuf), nl.ndarray((128, 1), nl.float32, nl.sbuf))
    nisa.activation_reduce(weights, nl.exp, tile, nl.add, total, bias=shift, scale=COOLING)
    return (weights, total, nl.subtract(nl.log(total), shift))

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(p, dy):
    rows = p.shape[0]
    out = nl.ndarray(p.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(0, rows, 128):
        shares, g = (nl.load(p[nl.ds(row, 128)]), nl.load(dy[nl.ds(row, 128)]))
        dot = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.activation_reduce(
            nl.ndarray(g.shape, nl.float32, nl.sbuf), nl.copy, nl.multiply(shares, g, nl.float32), nl.add, dot
        )
        result = nl.ndarray(g.shape, nl.bfloat16, nl.sbuf)
        nisa.scalar_tensor_tensor(result, g, nl.subtract, dot, nl.multiply, shares)
        nl.store(out[nl.ds(row, 128)], result)
    return out

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(gate, up, dy):
    d_gate, d_up = (
        nl.ndarray(gate.shape, nl.bfloat16, nl.shared_hbm),
        nl.ndarray(gate.shape, nl.bfloat16, nl.shared_hbm),
    )
    for row in range(0, gate.shape[0], 128):
        x, other, g = (
            nl.load(gate[nl.ds(row, 128)]),
            nl.load(up[nl.ds(row, 128)]),
            nl.load(dy[nl.ds(row, 128)]),
        )
        value, slope = (nl.silu(x, nl.float32), nl.silu_dx(x, nl.float32))
        product = nl.ndarray(g.shape, nl.float32, nl.sbuf)
        nisa.tensor_tensor(product, g, other, nl.multiply, engine=nisa.engine.gpsimd)
        nl.store(d_gate[nl.ds(row, 128)], nl.multiply(product, slope, nl.bfloat16))
        nl.store(d_up[nl.ds(row, 128)], nl.multiply(value, g, nl.bfloat16))
    return (d_gate, d_up)

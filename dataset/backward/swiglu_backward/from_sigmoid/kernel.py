import nki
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
        s = nl.sigmoid(x, nl.float32)
        value = nl.multiply(s, x)
        slope = nl.add(s, nl.multiply(value, nl.subtract(1.0, s)))
        product = nl.multiply(g, other, nl.float32)
        nl.store(d_gate[nl.ds(row, 128)], nl.multiply(product, slope, nl.bfloat16))
        nl.store(d_up[nl.ds(row, 128)], nl.multiply(value, g, nl.bfloat16))
    return (d_gate, d_up)

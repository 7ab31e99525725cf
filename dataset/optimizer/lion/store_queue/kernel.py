import nki
import nki.isa as nisa
import nki.language as nl

RATE, BETA_1, BETA_2 = (0.01, 0.875, 0.99)


@nki.jit
def kernel(w, g, m):
    new_w, new_m = (
        nl.ndarray(w.shape, nl.float32, nl.shared_hbm),
        nl.ndarray(w.shape, nl.float32, nl.shared_hbm),
    )
    for row in range(0, w.shape[0], 128):
        grad, momentum, weights = (
            nl.load(g[nl.ds(row, 128)]),
            nl.load(m[nl.ds(row, 128)]),
            nl.load(w[nl.ds(row, 128)]),
        )
        # Only its sign matters.
        blend = nl.ndarray(grad.shape, nl.float32, nl.sbuf)
        nisa.scalar_tensor_tensor(blend, momentum, nl.multiply, BETA_1 / (1 - BETA_1), nl.add, grad)
        nisa.scalar_tensor_tensor(weights, nl.sign(blend), nl.multiply, -RATE, nl.add, weights)
        nisa.scalar_tensor_tensor(
            momentum, momentum, nl.multiply, BETA_2, nl.add, nl.multiply(grad, 1 - BETA_2, nl.float32)
        )
        nisa.dma_copy(
            new_w[nl.ds(row, 128)], weights, dge_mode=nisa.dge_mode.hwdge, engine=nisa.engine.scalar
        )
        nisa.dma_copy(
            new_m[nl.ds(row, 128)], momentum, dge_mode=nisa.dge_mode.hwdge, engine=nisa.engine.scalar
        )
    return (new_w, new_m)

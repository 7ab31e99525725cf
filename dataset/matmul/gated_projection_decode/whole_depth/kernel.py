import nki
import nki.isa as nisa
import nki.language as nl

WIDTH = 512


@nki.jit
def kernel(x_t, gate, up):
    tokens, outputs = (x_t.shape[1], gate.shape[1])
    out = nl.ndarray((outputs, tokens), nl.bfloat16, nl.shared_hbm)
    inputs = nl.load(x_t.reshape_dim(0, (x_t.shape[0] // 128, 128)).permute((1, 0, 2)))
    for first in range(0, outputs, WIDTH):
        gates, ups = (fetch(gate[:, nl.ds(first, WIDTH)]), fetch(up[:, nl.ds(first, WIDTH)]))
        for row in range(0, WIDTH, 128):
            g, u, opened = (
                nl.ndarray((128, tokens), nl.float32, nl.psum),
                nl.ndarray((128, tokens), nl.float32, nl.psum),
                nl.ndarray((128, tokens), nl.float32, nl.sbuf),
            )
            for step in range(inputs.shape[1]):
                nisa.nc_matmul(g, gates[:, step, nl.ds(row, 128)], inputs[:, step])
                nisa.nc_matmul(u, ups[:, step, nl.ds(row, 128)], inputs[:, step])
            nisa.activation(opened, nl.silu, g)
            nl.store(out[nl.ds(first + row, 128)], nl.multiply(opened, u, nl.bfloat16))
    return out


def fetch(w):
    return nl.load(w.reshape_dim(0, (w.shape[0] // 128, 128)).permute((1, 0, 2)))

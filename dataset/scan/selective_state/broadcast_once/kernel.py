import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x, delta, a, b, c):
    channels, length = x.shape
    states = a.shape[1]
    out = nl.ndarray(x.shape, nl.float32, nl.shared_hbm)
    writes, reads = (nl.load(b.expand_dim(0).broadcast(0, 128)), nl.load(c.expand_dim(0).broadcast(0, 128)))
    for row in range(0, channels, 128):
        steps, rates = (nl.load(delta[nl.ds(row, 128)]), nl.load(a[nl.ds(row, 128)]))
        drive, y = (nl.multiply(steps, nl.load(x[nl.ds(row, 128)])), nl.zeros((128, length), nl.float32))
        for n in range(states):
            write, read = (writes[:, n], reads[:, n])
            decay = nl.ndarray(steps.shape, nl.float32, nl.sbuf)
            nisa.activation(decay, nl.exp, steps, scale=rates[:, nl.ds(n, 1)])
            state = nl.ndarray(steps.shape, nl.float32, nl.sbuf)
            nisa.tensor_tensor_scan(state, decay, nl.multiply(drive, write), 0.0, nl.multiply, nl.add)
            nisa.tensor_tensor(y, y, nl.multiply(state, read), nl.add)
        nl.store(out[nl.ds(row, 128)], y)
    return out

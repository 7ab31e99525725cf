import nki
import nki.isa as nisa
import nki.language as nl

DECAY = 0.9
GROUP = 4


@nki.jit
def kernel(state, k, v, q):
    new, y = (
        nl.ndarray(state.shape, nl.float32, nl.shared_hbm),
        nl.ndarray(v.shape, nl.float32, nl.shared_hbm),
    )
    for head in range(0, state.shape[0], GROUP):
        heads = nl.ds(head, GROUP)
        old, value = (nl.load(state[heads].permute((1, 0, 2))), nl.load(v[heads].permute((1, 0, 2))))
        key, query = (spread(k[heads]), spread(q[heads]))
        error = nl.subtract(value, nl.multiply(nl.sum(nl.multiply(old, key), 2, keepdims=True), DECAY))
        updated = nl.ndarray(old.shape, nl.float32, nl.sbuf)
        nisa.scalar_tensor_tensor(updated, old, nl.multiply, DECAY, nl.add, nl.multiply(key, error))
        nl.store(new[heads].permute((1, 0, 2)), updated)
        nl.store(y[heads].permute((1, 0, 2)), nl.sum(nl.multiply(updated, query), 2, keepdims=True))
    return (new, y)


def spread(vectors):
    return nl.broadcast_to(nl.load(vectors.permute((1, 0, 2))), (128, GROUP, vectors.shape[2]))

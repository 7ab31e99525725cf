import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x_t, w, scale):
    depth, tokens = x_t.shape
    out = nl.ndarray((tokens, w.shape[1]), nl.bfloat16, nl.shared_hbm)
    first, columns = (0, w.shape[1])
    inputs = nl.load(x_t.reshape_dim(0, (x_t.shape[0] // 128, 128)).permute((1, 0, 2)))
    scales = nl.load(scale[:, nl.ds(first, columns)].broadcast(0, tokens))
    slabs = []
    for step in range(depth // 128):
        slabs.append(widened(w[nl.ds(128 * step, 128), nl.ds(first, columns)]))
    result = nl.ndarray((tokens, columns), nl.bfloat16, nl.sbuf)
    for column in range(0, columns, 512):
        total = nl.ndarray((tokens, 512), nl.float32, nl.psum)
        for step in range(depth // 128):
            nisa.nc_matmul(total, inputs[:, step], slabs[step][:, nl.ds(column, 512)])
        nisa.tensor_tensor(result[:, nl.ds(column, 512)], total, scales[:, nl.ds(column, 512)], nl.multiply)
    nl.store(out[:, nl.ds(first, columns)], result)
    return out


def widened(codes):
    tile, wide, half = (nl.load(codes), nl.ndarray(codes.shape, nl.bfloat16, nl.sbuf), codes.shape[1] // 2)
    nisa.tensor_copy(wide[:, :half], tile[:, :half], engine=nisa.engine.vector)
    nisa.activation(wide[:, half:], nl.copy, tile[:, half:])
    return wide

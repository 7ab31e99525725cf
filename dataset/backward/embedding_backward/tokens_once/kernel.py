import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(tokens, dy, table):
    count = tokens.shape[0]
    out = nl.ndarray(table.shape, nl.float32, nl.shared_hbm)
    names = nl.copy(
        nl.load(tokens.reshape_dim(0, (tokens.shape[0] // 128, 128)).permute((1, 0, 2))), nl.float32
    )
    grads = nl.load(dy.reshape_dim(0, (dy.shape[0] // 128, 128)).permute((1, 0, 2)))
    for row in range(0, table.shape[0], 128):
        # A product with one-hot rows adds up repeated tokens, which a scatter would not.
        entries = nl.ndarray((128, 128), nl.float32, nl.sbuf)
        nisa.iota(entries, [[1, 128]], offset=row)
        sums = nl.ndarray((128, table.shape[1]), nl.float32, nl.psum)
        for start in range(0, count, 128):
            name = names[:, start // 128]
            hot = nl.ndarray((128, 128), nl.bfloat16, nl.sbuf)
            nisa.tensor_scalar(hot, entries, nl.equal, name)
            nisa.nc_matmul(sums, hot, grads[:, start // 128])
        result = nl.load(table[nl.ds(row, 128)])
        nisa.tensor_tensor(result, result, sums, nl.add)
        nl.store(out[nl.ds(row, 128)], result)
    return out

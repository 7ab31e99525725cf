import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x, bias, dy):
    dx, d_bias = (
        nl.ndarray(x.shape, nl.bfloat16, nl.shared_hbm),
        nl.ndarray(bias.shape, nl.float32, nl.shared_hbm),
    )
    for row in range(0, x.shape[0], 128):
        tile, shift, g = (
            nl.load(x[nl.ds(row, 128)]),
            nl.load(bias[nl.ds(row, 128)]),
            nl.load(dy[nl.ds(row, 128)]),
        )
        slope = nl.gelu_dx(nl.add(tile, shift, nl.float32))
        result, total = (
            nl.ndarray(tile.shape, nl.bfloat16, nl.sbuf),
            nl.ndarray((128, 1), nl.float32, nl.sbuf),
        )
        nisa.scalar_tensor_tensor(
            result,
            slope,
            nl.multiply,
            1.0,
            nl.multiply,
            g,
            reduce_cmd=nisa.reduce_cmd.reset_reduce,
            reduce_op=nl.add,
            reduce_res=total,
        )
        nl.store(dx[nl.ds(row, 128)], result)
        nl.store(d_bias[nl.ds(row, 128)], total)
    return (dx, d_bias)

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(x, dy, gain, inverse):
    rows, columns = x.shape
    out = nl.ndarray(x.shape, nl.bfloat16, nl.shared_hbm)
    gains = nl.load(gain.ap([[0, 128], [1, columns]]))
    for row in range(128 * nl.program_id(0), rows, 128 * nl.num_programs()):
        tile, factor = (nl.load(x[nl.ds(row, 128)]), nl.load(inverse[nl.ds(row, 128)]))
        g = nl.multiply(nl.load(dy[nl.ds(row, 128)]), gains, nl.float32)
        dot = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.scalar_tensor_tensor(
            nl.ndarray(g.shape, nl.float32, nl.sbuf),
            g,
            nl.multiply,
            1.0,
            nl.multiply,
            tile,
            reduce_cmd=nisa.reduce_cmd.reset_reduce,
            reduce_op=nl.add,
            reduce_res=dot,
        )
        slope = nl.multiply(nl.multiply(dot, nl.multiply(factor, factor)), -1 / columns)
        nisa.scalar_tensor_tensor(g, tile, nl.multiply, slope, nl.add, g)
        result = nl.ndarray(g.shape, nl.bfloat16, nl.sbuf)
        nisa.activation(result, nl.copy, g, scale=factor)
        nl.store(out[nl.ds(row, 128)], result)
    return out

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(normal, dy, inverse):
    rows, columns = dy.shape
    out = nl.ndarray(dy.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(128 * nl.program_id(0), rows, 128 * nl.num_programs()):
        tile, g, factor = (
            nl.load(normal[nl.ds(row, 128)]),
            nl.load(dy[nl.ds(row, 128)]),
            nl.load(inverse[nl.ds(row, 128)]),
        )
        total = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.activation_reduce(nl.ndarray(g.shape, nl.bfloat16, nl.sbuf), nl.copy, g, nl.add, total)
        slope = nl.multiply(
            nl.sum(nl.multiply(g, tile, nl.float32), 1, nl.float32, keepdims=True), -1 / columns
        )
        offset = nl.multiply(total, -1 / columns)
        centred, result = (
            nl.ndarray(g.shape, nl.float32, nl.sbuf),
            nl.ndarray(g.shape, nl.bfloat16, nl.sbuf),
        )
        nisa.scalar_tensor_tensor(centred, tile, nl.multiply, slope, nl.add, g)
        nisa.activation(result, nl.copy, centred, bias=nl.multiply(offset, factor), scale=factor)
        nl.store(out[nl.ds(row, 128)], result)
    return out

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(logits, targets):
    rows = logits.shape[0]
    out = nl.ndarray((rows, 1), nl.float32, nl.shared_hbm)
    for row in range(128 * nl.program_id(0), rows, 128 * nl.num_programs()):
        x, y = (nl.load(logits[nl.ds(row, 128)]), nl.load(targets[nl.ds(row, 128)]))
        half, miss, surprise = (
            nl.ndarray(x.shape, nl.bfloat16, nl.sbuf),
            nl.ndarray(x.shape, nl.float32, nl.sbuf),
            nl.ndarray(x.shape, nl.float32, nl.sbuf),
        )
        nisa.scalar_tensor_tensor(half, y, nl.subtract, 0.5, nl.multiply, x)
        nisa.activation(miss, nl.sigmoid, half, scale=-2.0)
        nisa.activation(surprise, nl.softplus, half, scale=-2.0)
        weight = nl.multiply(miss, miss)
        total = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.scalar_tensor_tensor(
            weight,
            weight,
            nl.multiply,
            1.0,
            nl.multiply,
            surprise,
            reduce_cmd=nisa.reduce_cmd.reset_reduce,
            reduce_op=nl.add,
            reduce_res=total,
        )
        nl.store(out[nl.ds(row, 128)], total)
    return out

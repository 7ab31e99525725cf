import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(logits, targets):
    rows = logits.shape[0]
    out = nl.ndarray((rows, 1), nl.float32, nl.shared_hbm)
    for row in range(0, rows, 128):
        x, y = (nl.load(logits[nl.ds(row, 128)]), nl.load(targets[nl.ds(row, 128)]))
        wrong = nl.multiply(nl.subtract(1.0, nl.multiply(y, 2.0)), x)
        miss, surprise = (nl.sigmoid(wrong, nl.float32), nl.softplus(wrong, nl.float32))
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

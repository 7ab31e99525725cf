import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(codes, scale, offset):
    rows, columns = codes.shape
    blocks = columns // 128
    out = nl.ndarray(codes.shape, nl.bfloat16, nl.shared_hbm)
    for row in range(128 * nl.program_id(0), rows, 128 * nl.num_programs()):
        tile = nl.load(codes[nl.ds(row, 128)]).reshape((128, blocks, 128))
        a, b = (nl.load(scale[nl.ds(row, 128)]), nl.load(offset[nl.ds(row, 128)]))
        result = nl.ndarray(tile.shape, nl.bfloat16, nl.sbuf)
        for block in range(blocks):
            engine = nisa.engine.scalar if block % 2 else nisa.engine.vector
            nisa.tensor_scalar(
                result[:, block],
                tile[:, block],
                nl.multiply,
                a[:, nl.ds(block, 1)],
                op1=nl.add,
                operand1=b[:, nl.ds(block, 1)],
                engine=engine,
            )
        nl.store(out[nl.ds(row, 128)], result.reshape((128, columns)))
    return out

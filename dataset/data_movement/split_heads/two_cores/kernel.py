import nki
import nki.language as nl

DEPTH = 1


@nki.jit
def kernel(x):
    length, heads, depth = x.shape
    out = nl.ndarray((heads, length, depth), nl.bfloat16, nl.shared_hbm)
    blocks = length // (128 * DEPTH)
    source, target = (
        x.reshape((blocks, 128, DEPTH, heads, depth)),
        out.reshape((heads, blocks, 128, DEPTH, depth)),
    )
    for block in range(nl.program_id(0), blocks, nl.num_programs()):
        tile = nl.load(source[block])
        nl.store(target[:, block].permute((1, 0, 2, 3)), nl.copy(tile.permute((0, 2, 1, 3))))
    return out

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
    for block in range(blocks):
        tile = nl.load(source[block])
        for head in range(heads):
            nl.store(target[head, block], tile[:, :, head])
    return out

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(parts, log_sums):
    count, rows, depth = parts.shape
    out = nl.ndarray((rows, depth), nl.bfloat16, nl.shared_hbm)
    every = nl.softmax(
        nl.load(log_sums.reshape_dim(0, (log_sums.shape[0] // 128, 128)).permute((1, 0, 2))), 2
    )
    for row in range(128 * nl.program_id(0), rows, 128 * nl.num_programs()):
        weights = every[:, row // 128]
        tiles = nl.load(parts[:, nl.ds(row, 128)].permute((1, 0, 2)))
        total = nl.zeros((128, depth), nl.float32)
        for part in range(count):
            tile = tiles[:, part]
            nisa.scalar_tensor_tensor(total, tile, nl.multiply, weights[:, nl.ds(part, 1)], nl.add, total)
        nl.store(out[nl.ds(row, 128)], nl.copy(total, nl.bfloat16))
    return out

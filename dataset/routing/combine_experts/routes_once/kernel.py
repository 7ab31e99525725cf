import nki
import nki.language as nl


@nki.jit
def kernel(rows, places, gates):
    tokens, width = (places.shape[0], rows.shape[1])
    out = nl.ndarray((tokens, width), nl.bfloat16, nl.shared_hbm)
    all_places, all_gates = (
        nl.load(places.reshape_dim(0, (places.shape[0] // 128, 128)).permute((1, 0, 2))),
        nl.load(gates.reshape_dim(0, (gates.shape[0] // 128, 128)).permute((1, 0, 2))),
    )
    for row in range(0, tokens, 128):
        where, gate = (all_places[:, row // 128], all_gates[:, row // 128])
        first = nl.load(rows.ap([[width, 128], [1, width]], vector_offset=where[:, :1], indirect_dim=0))
        second = nl.load(rows.ap([[width, 128], [1, width]], vector_offset=where[:, 1:], indirect_dim=0))
        result = nl.add(
            nl.multiply(first, gate[:, :1], nl.float32),
            nl.multiply(second, gate[:, 1:], nl.float32),
            nl.bfloat16,
        )
        nl.store(out[nl.ds(row, 128)], result)
    return out

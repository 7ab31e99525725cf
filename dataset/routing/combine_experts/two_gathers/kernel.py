import nki
import nki.language as nl


@nki.jit
def kernel(rows, places, gates):
    tokens, width = (places.shape[0], rows.shape[1])
    out = nl.ndarray((tokens, width), nl.bfloat16, nl.shared_hbm)
    for row in range(0, tokens, 128):
        where, gate = (nl.load(places[nl.ds(row, 128)]), nl.load(gates[nl.ds(row, 128)]))
        first = nl.load(rows.ap([[width, 128], [1, width]], vector_offset=where[:, :1], indirect_dim=0))
        second = nl.load(rows.ap([[width, 128], [1, width]], vector_offset=where[:, 1:], indirect_dim=0))
        result = nl.add(
            nl.multiply(first, gate[:, :1], nl.float32),
            nl.multiply(second, gate[:, 1:], nl.float32),
            nl.bfloat16,
        )
        nl.store(out[nl.ds(row, 128)], result)
    return out

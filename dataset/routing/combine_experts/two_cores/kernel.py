import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(rows, places, gates):
    tokens, width = (places.shape[0], rows.shape[1])
    out = nl.ndarray((tokens, width), nl.bfloat16, nl.shared_hbm)
    for row in range(128 * nl.program_id(0), tokens, 128 * nl.num_programs()):
        where, gate = (nl.load(places[nl.ds(row, 128)]), nl.load(gates[nl.ds(row, 128)]))
        first = nl.load(rows.ap([[width, 128], [1, width]], vector_offset=where[:, :1], indirect_dim=0))
        second = nl.load(rows.ap([[width, 128], [1, width]], vector_offset=where[:, 1:], indirect_dim=0))
        scaled, result = (
            nl.ndarray(first.shape, nl.float32, nl.sbuf),
            nl.ndarray(first.shape, nl.bfloat16, nl.sbuf),
        )
        nisa.activation(scaled, nl.copy, first, scale=gate[:, :1])
        nisa.scalar_tensor_tensor(result, second, nl.multiply, gate[:, 1:], nl.add, scaled)
        nl.store(out[nl.ds(row, 128)], result)
    return out

import nki
import nki.isa as nisa
import nki.language as nl

DEPTH = 4


@nki.jit
def kernel(logits):
    tokens, experts = logits.shape
    mass, counts = (
        nl.ndarray((1, experts), nl.float32, nl.shared_hbm),
        nl.ndarray((1, experts), nl.float32, nl.shared_hbm),
    )
    mass_sum, count_sum, ones = (
        nl.ndarray((1, experts), nl.float32, nl.psum),
        nl.ndarray((1, experts), nl.float32, nl.psum),
        nl.ones((128, 1), nl.float32),
    )
    batches = logits.reshape((tokens // (128 * DEPTH), 128, DEPTH, experts))
    for batch in range(batches.shape[0]):
        tile = nl.load(batches[batch])
        peak = nl.max(tile, 2, keepdims=True)
        weights = nl.exp(nl.subtract(tile, peak))
        factor = nl.reciprocal(nl.sum(weights, 2, keepdims=True))
        shares = nl.multiply(weights, factor)
        winners = nl.ndarray(tile.shape, ones.dtype, nl.sbuf)
        nisa.tensor_tensor(winners, tile, peak.broadcast(2, experts), nl.equal)
        for token in range(DEPTH):
            nisa.nc_matmul(mass_sum, nl.copy(ones, nl.float32), shares[:, token])
            nisa.nc_matmul(count_sum, ones, winners[:, token])
    nl.store(mass, nl.copy(mass_sum))
    nl.store(counts, nl.copy(count_sum))
    return (mass, counts)

import nki
import nki.isa as nisa
import nki.language as nl

FAR_BELOW = -30000.0


@nki.jit
def kernel(logits):
    out = nl.ndarray(logits.shape, nl.float32, nl.shared_hbm)
    for row in range(0, logits.shape[0], 128):
        tile = nl.load(logits[nl.ds(row, 128)])
        first, second, rest = (
            nl.ndarray((128, 8), nl.float32, nl.sbuf),
            nl.ndarray((128, 8), nl.float32, nl.sbuf),
            nl.ndarray(tile.shape, nl.float32, nl.sbuf),
        )
        nisa.max8(first, tile)
        nisa.nc_match_replace8(rest, tile, first, FAR_BELOW)
        nisa.max8(second, rest)
        result, keep = (
            nl.ndarray(tile.shape, nl.float32, nl.sbuf),
            nl.ndarray(tile.shape, nl.uint8, nl.sbuf),
        )
        nisa.tensor_scalar(keep, tile, nl.greater_equal, second[:, 7:])
        nisa.select_reduce(result, keep, tile, FAR_BELOW)
        nl.store(out[nl.ds(row, 128)], result)
    return out

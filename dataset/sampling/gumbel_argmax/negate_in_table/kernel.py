import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(logits, uniform, coolness):
    rows = logits.shape[0]
    out = nl.ndarray((rows, 1), nl.uint32, nl.shared_hbm)
    for row in range(0, rows, 128):
        logs = nl.log(nl.load(uniform[nl.ds(row, 128)]))
        noise = nl.ndarray(logs.shape, nl.float32, nl.sbuf)
        nisa.activation(noise, nl.log, logs, scale=-1.0)
        scores = nl.subtract(
            nl.multiply(nl.load(logits[nl.ds(row, 128)]), nl.load(coolness[nl.ds(row, 128)]), nl.float32),
            noise,
        )
        best, places = (nl.ndarray((128, 8), nl.float32, nl.sbuf), nl.ndarray((128, 8), nl.uint32, nl.sbuf))
        nisa.max8(best, scores)
        nisa.nc_find_index8(places, scores, best)
        nl.store(out[nl.ds(row, 128)], places[:, :1])
    return out

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(logits, uniform, coolness):
    rows, columns = logits.shape
    out = nl.ndarray((rows, 1), nl.uint32, nl.shared_hbm)
    places = nl.ndarray((128, columns), nl.float32, nl.sbuf)
    nisa.iota(places, [[1, columns]])
    for row in range(0, rows, 128):
        logs = nl.log(nl.load(uniform[nl.ds(row, 128)]))
        noise = nl.log(nl.multiply(logs, -1.0))
        scores = nl.subtract(
            nl.multiply(nl.load(logits[nl.ds(row, 128)]), nl.load(coolness[nl.ds(row, 128)]), nl.float32),
            noise,
        )
        nl.store(
            out[nl.ds(row, 128)],
            nl.copy(
                nl.max(
                    nl.multiply(nl.equal(scores, nl.max(scores, 1, nl.float32, keepdims=True)), places),
                    1,
                    nl.float32,
                    keepdims=True,
                ),
                nl.uint32,
            ),
        )
    return out

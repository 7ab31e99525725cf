import nki
import nki.isa as nisa
import nki.language as nl

SHARPNESS = 10.0


@nki.jit
def kernel(images_t, texts_t):
    depth, count = images_t.shape
    out = nl.ndarray((count, 1), nl.float32, nl.shared_hbm)
    images = nl.load(images_t.reshape_dim(0, (images_t.shape[0] // 128, 128)).permute((1, 0, 2)))
    for row in range(128 * nl.program_id(0), count, 128 * nl.num_programs()):
        texts = nl.load(texts_t.reshape_dim(0, (texts_t.shape[0] // 128, 128)).permute((1, 0, 2)))
        scores = nl.ndarray((128, count), nl.float32, nl.sbuf)
        for column in range(0, count, 512):
            bank = nl.ndarray((128, 512), nl.float32, nl.psum)
            for step in range(depth // 128):
                nisa.nc_matmul(bank, images[:, step, nl.ds(row, 128)], texts[:, step, nl.ds(column, 512)])
            nisa.activation(scores[:, nl.ds(column, 512)], nl.copy, bank, scale=SHARPNESS)
        peak, total, diagonal = (
            nl.max(scores, 1, nl.float32, keepdims=True),
            nl.ndarray((128, 1), nl.float32, nl.sbuf),
            nl.ndarray((128, 128), nl.float32, nl.sbuf),
        )
        nisa.activation_reduce(
            nl.ndarray(scores.shape, nl.float32, nl.sbuf),
            nl.exp,
            scores,
            nl.add,
            total,
            bias=nl.multiply(peak, -1.0),
        )
        nisa.affine_select(diagonal, [[1, 128]], -1, scores[:, nl.ds(row, 128)], 0.0)
        nl.store(
            out[nl.ds(row, 128)],
            nl.subtract(nl.add(nl.log(total), peak), nl.sum(diagonal, 1, nl.float32, keepdims=True)),
        )
    return out

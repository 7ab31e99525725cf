import nki
import nki.isa as nisa
import nki.language as nl

FLOOR = 0.01


@nki.jit
def kernel(frames, cos, sin):
    length, count = frames.shape
    out = nl.ndarray((cos.shape[1], count), nl.bfloat16, nl.shared_hbm)
    bases = (
        nl.load(cos.reshape_dim(0, (cos.shape[0] // 128, 128)).permute((1, 0, 2))),
        nl.load(sin.reshape_dim(0, (sin.shape[0] // 128, 128)).permute((1, 0, 2))),
    )
    for start in range(0, count, 512):
        samples = nl.load(
            frames[:, nl.ds(start, 512)]
            .reshape_dim(0, (frames[:, nl.ds(start, 512)].shape[0] // 128, 128))
            .permute((1, 0, 2))
        )
        for row in range(0, cos.shape[1], 128):
            squares = []
            for basis in bases:
                total = nl.ndarray((128, 512), nl.float32, nl.psum)
                for step in range(length // 128):
                    nisa.nc_matmul(total, basis[:, step, nl.ds(row, 128)], samples[:, step])
                square = nl.ndarray(total.shape, nl.float32, nl.sbuf)
                nisa.activation(square, nl.square, total)
                squares.append(square)
            result = nl.ndarray((128, 512), nl.bfloat16, nl.sbuf)
            nisa.activation(result, nl.log, nl.add(squares[0], squares[1]), bias=FLOOR)
            nl.store(out[nl.ds(row, 128), nl.ds(start, 512)], result)
    return out

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(left_t, right):
    words, rows, _ = left_t.shape
    out = nl.ndarray((rows, right.shape[1]), nl.bfloat16, nl.shared_hbm)
    lefts = []
    for start in range(0, words, 128):
        lefts.append(quantized(left_t[nl.ds(start, 128)]))
    for column in range(512 * nl.program_id(0), right.shape[1], 512 * nl.num_programs()):
        rights = []
        for start in range(0, words, 128):
            rights.append(quantized(right[nl.ds(start, 128), nl.ds(column, 512)]))
        for row in range(0, rows, 128):
            total = nl.ndarray((128, 512), nl.float32, nl.psum)
            for start in range(0, words, 128):
                a, a_scale = lefts[start // 128]
                b, b_scale = rights[start // 128]
                nisa.nc_matmul_mx(total, a[:, nl.ds(row, 128)], b, a_scale[:, nl.ds(row, 128)], b_scale)
            nl.store(out[nl.ds(row, 128), nl.ds(column, 512)], nl.copy(total, nl.bfloat16))
    return out


def quantized(source):
    codes, scales = (
        nl.ndarray(source.shape[:2], nl.float8_e4m3fn_x4, nl.sbuf),
        nl.ndarray(source.shape[:2], nl.uint8, nl.sbuf),
    )
    nisa.quantize_mx(codes, nl.load(source), scales)
    return (codes, scales)

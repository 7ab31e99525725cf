import ml_dtypes


def make_inputs(rng, M, K, N):
    return {
        "left_t": rng.integers(-7, 8, (K // 4, M, 4)).astype(ml_dtypes.bfloat16),
        "right": rng.integers(-7, 8, (K // 4, N, 4)).astype(ml_dtypes.bfloat16),
    }

import onnx


def make_model(q_t, cache):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        latent_decode (
            bfloat16{list(q_t.shape)} q_t,
            bfloat16{list(cache.shape)} cache
        ) => (bfloat16[] y)
        <float number_1 = {{ {q_t.shape[1] ** (-0.5)} }}> {{
            q_t_32 = Cast<to = 1>(q_t)
            cache_32 = Cast<to = 1>(cache)
            transpose_1 = Transpose<perm = [0, 2, 1]>(q_t_32)
            transpose_2 = Transpose<perm = [0, 2, 1]>(cache_32)
            mat_mul_1 = MatMul(transpose_1, transpose_2)
            mul_1 = Mul(mat_mul_1, number_1)
            softmax_1 = Softmax(mul_1)
            y_32 = MatMul(softmax_1, cache_32)
            y = Cast<to = 16>(y_32)
        }}""")

import onnx


def make_model(q_t, k_t, v):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        flash_attention (
            bfloat16{list(q_t.shape)} q_t,
            bfloat16{list(k_t.shape)} k_t,
            bfloat16{list(v.shape)} v
        ) => (bfloat16[] y)
        <float number_1 = {{ {q_t.shape[1] ** (-0.5)} }}> {{
            q_t_32 = Cast<to = 1>(q_t)
            k_t_32 = Cast<to = 1>(k_t)
            v_32 = Cast<to = 1>(v)
            transpose_1 = Transpose<perm = [0, 2, 1]>(q_t_32)
            mat_mul_1 = MatMul(transpose_1, k_t_32)
            scores = Mul(mat_mul_1, number_1)
            softmax_1 = Softmax(scores)
            y_32 = MatMul(softmax_1, v_32)
            y = Cast<to = 16>(y_32)
        }}""")

import onnx


def make_model(q_t, k_t, dy, log_sums):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        attention_value_gradient (
            bfloat16{list(q_t.shape)} q_t,
            bfloat16{list(k_t.shape)} k_t,
            bfloat16{list(dy.shape)} dy,
            float{list(log_sums.shape)} log_sums
        ) => (bfloat16[] dv)
        <float number_1 = {{ {q_t.shape[1] ** (-0.5)} }}> {{
            q_t_32 = Cast<to = 1>(q_t)
            k_t_32 = Cast<to = 1>(k_t)
            dy_32 = Cast<to = 1>(dy)
            transpose_1 = Transpose<perm = [0, 2, 1]>(q_t_32)
            mat_mul_1 = MatMul(transpose_1, k_t_32)
            mul_1 = Mul(mat_mul_1, number_1)
            sub_1 = Sub(mul_1, log_sums)
            weights = Exp(sub_1)
            transpose_2 = Transpose<perm = [0, 2, 1]>(weights)
            dv_32 = MatMul(transpose_2, dy_32)
            dv = Cast<to = 16>(dv_32)
        }}""")

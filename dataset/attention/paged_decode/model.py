import onnx


def make_model(q_t, k_t, v, table):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        paged_decode (
            bfloat16{list(q_t.shape)} q_t,
            bfloat16{list(k_t.shape)} k_t,
            bfloat16{list(v.shape)} v,
            int32{list(table.shape)} table
        ) => (bfloat16[] y)
        <int64[3] sizes_1 = {{ 0, 0, -1 }},
         int64[3] sizes_2 = {{ 0, -1, {v.shape[2]} }},
         float number_1 = {{ {q_t.shape[1] ** (-0.5)} }}> {{
            q_t_32 = Cast<to = 1>(q_t)
            k_t_32 = Cast<to = 1>(k_t)
            v_32 = Cast<to = 1>(v)
            gather_1 = Gather(k_t_32, table)
            transpose_1 = Transpose<perm = [0, 2, 1, 3]>(gather_1)
            keys = Reshape(transpose_1, sizes_1)
            gather_2 = Gather(v_32, table)
            values = Reshape(gather_2, sizes_2)
            transpose_2 = Transpose<perm = [0, 2, 1]>(q_t_32)
            mat_mul_1 = MatMul(transpose_2, keys)
            mul_1 = Mul(mat_mul_1, number_1)
            softmax_1 = Softmax(mul_1)
            y_32 = MatMul(softmax_1, values)
            y = Cast<to = 16>(y_32)
        }}""")

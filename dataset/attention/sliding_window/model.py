import onnx


def make_model(q_t, k_t, v):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        sliding_window (
            bfloat16{list(q_t.shape)} q_t,
            bfloat16{list(k_t.shape)} k_t,
            bfloat16{list(v.shape)} v
        ) => (bfloat16[] y)
        <float number_1 = {{ {q_t.shape[1] ** (-0.5)} }},
         int64 index_1 = {{ 0 }},
         int64 index_2 = {{ {v.shape[1]} }},
         int64 index_3 = {{ 1 }},
         int64[1] sizes_1 = {{ 1 }},
         int64 index_4 = {{ 128 }},
         float number_2 = {{ -1e+30 }}> {{
            q_t_32 = Cast<to = 1>(q_t)
            k_t_32 = Cast<to = 1>(k_t)
            v_32 = Cast<to = 1>(v)
            transpose_1 = Transpose<perm = [0, 2, 1]>(q_t_32)
            mat_mul_1 = MatMul(transpose_1, k_t_32)
            scores = Mul(mat_mul_1, number_1)
            places = Range(index_1, index_2, index_3)
            unsqueeze_1 = Unsqueeze(places, sizes_1)
            age = Sub(unsqueeze_1, places)
            greater_or_equal_1 = GreaterOrEqual(age, index_1)
            less_1 = Less(age, index_4)
            and_1 = And(greater_or_equal_1, less_1)
            where_1 = Where(and_1, scores, number_2)
            softmax_1 = Softmax(where_1)
            y_32 = MatMul(softmax_1, v_32)
            y = Cast<to = 16>(y_32)
        }}""")

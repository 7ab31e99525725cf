import onnx


def make_model(q, k, v, dy):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        attention_query_gradient (
            float{list(q.shape)} q,
            float{list(k.shape)} k,
            float{list(v.shape)} v,
            float{list(dy.shape)} dy
        ) => (float[] dq)
        <float number_1 = {{ {q.shape[2] ** (-0.5)} }},
         int64[1] sizes_1 = {{ 2 }}> {{
            transpose_1 = Transpose<perm = [0, 2, 1]>(k)
            mat_mul_1 = MatMul(q, transpose_1)
            scores = Mul(mat_mul_1, number_1)
            weights = Softmax(scores)
            transpose_2 = Transpose<perm = [0, 2, 1]>(v)
            g = MatMul(dy, transpose_2)
            mul_1 = Mul(weights, g)
            reduce_sum_1 = ReduceSum(mul_1, sizes_1)
            sub_1 = Sub(g, reduce_sum_1)
            mul_2 = Mul(weights, sub_1)
            mat_mul_2 = MatMul(mul_2, k)
            dq = Mul(mat_mul_2, number_1)
        }}""")

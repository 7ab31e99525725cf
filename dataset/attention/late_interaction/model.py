import onnx


def make_model(query_t, documents_t):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        late_interaction (
            bfloat16{list(query_t.shape)} query_t,
            bfloat16{list(documents_t.shape)} documents_t
        ) => (float[] scores)
        <int64[1] sizes_1 = {{ 2 }},
         int64[1] sizes_2 = {{ 1 }}> {{
            query_t_32 = Cast<to = 1>(query_t)
            documents_t_32 = Cast<to = 1>(documents_t)
            transpose_1 = Transpose(query_t_32)
            mat_mul_1 = MatMul(transpose_1, documents_t_32)
            reduce_max_1 = ReduceMax<keepdims = 0>(mat_mul_1, sizes_1)
            scores = ReduceSum(reduce_max_1, sizes_2)
        }}""")

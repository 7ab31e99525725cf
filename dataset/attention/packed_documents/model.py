import onnx


def make_model(q, k, v, documents):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        packed_documents (
            float{list(q.shape)} q,
            float{list(k.shape)} k,
            float{list(v.shape)} v,
            int32{list(documents.shape)} documents
        ) => (float[] y)
        <float number_1 = {{ {q.shape[2] ** (-0.5)} }},
         float number_2 = {{ -1e+30 }}> {{
            transpose_1 = Transpose<perm = [0, 2, 1]>(k)
            mat_mul_1 = MatMul(q, transpose_1)
            scores = Mul(mat_mul_1, number_1)
            transpose_2 = Transpose(documents)
            equal_1 = Equal(documents, transpose_2)
            where_1 = Where(equal_1, scores, number_2)
            softmax_1 = Softmax(where_1)
            y = MatMul(softmax_1, v)
        }}""")

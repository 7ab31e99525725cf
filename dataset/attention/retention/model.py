import onnx


def make_model(q, k, v, decay):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        retention (
            float{list(q.shape)} q,
            float{list(k.shape)} k,
            float{list(v.shape)} v
        ) => (float[] y)
        <float number_1 = {{ {q.shape[2] ** (-0.5)} }}> {{
            transpose_1 = Transpose<perm = [0, 2, 1]>(k)
            mat_mul_1 = MatMul(q, transpose_1)
            scores = Mul(mat_mul_1, number_1)
            mul_1 = Mul(scores, decay)
            y = MatMul(mul_1, v)
        }}""")
    weights = {"decay": decay}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

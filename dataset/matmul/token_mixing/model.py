import onnx


def make_model(x, w):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        token_mixing (
            float{list(x.shape)} x
        ) => (float[] y) {{
            transpose_1 = Transpose<perm = [0, 2, 1]>(x)
            transpose_2 = Transpose(w)
            mat_mul_1 = MatMul(transpose_1, transpose_2)
            relu_1 = Relu(mat_mul_1)
            transpose_3 = Transpose<perm = [0, 2, 1]>(relu_1)
            y = Add(x, transpose_3)
        }}""")
    weights = {"w": w}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

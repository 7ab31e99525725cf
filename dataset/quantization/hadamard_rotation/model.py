import onnx


def make_model(x, signs):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        hadamard_rotation (
            float{list(x.shape)} x
        ) => (float[] y)
        <float number_1 = {{ 0.03125 }}> {{
            mat_mul_1 = MatMul(x, signs)
            mat_mul_2 = MatMul(signs, mat_mul_1)
            y = Mul(mat_mul_2, number_1)
        }}""")
    weights = {"signs": signs}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

import onnx


def make_model(x, down, up):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        squeeze_excite (
            float{list(x.shape)} x
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 2 }}> {{
            reduce_mean_1 = ReduceMean<keepdims = 0>(x, sizes_1)
            mat_mul_1 = MatMul(reduce_mean_1, down)
            relu_1 = Relu(mat_mul_1)
            mat_mul_2 = MatMul(relu_1, up)
            sigmoid_1 = Sigmoid(mat_mul_2)
            unsqueeze_1 = Unsqueeze(sigmoid_1, sizes_1)
            y = Mul(x, unsqueeze_1)
        }}""")
    weights = {"down": down, "up": up}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

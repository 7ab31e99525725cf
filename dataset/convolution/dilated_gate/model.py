import onnx


def make_model(x, w):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        dilated_gate (
            float{list(x.shape)} x
        ) => (float[] y) {{
            conv_1 = Conv<dilations = [8]>(x, w)
            value, gate = Split<axis = 1, num_outputs = 2>(conv_1)
            tanh_1 = Tanh(value)
            sigmoid_1 = Sigmoid(gate)
            y = Mul(tanh_1, sigmoid_1)
        }}""")
    weights = {"w": w}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

import onnx


def make_model(a, b, gate):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        triangle_update (
            float{list(a.shape)} a,
            float{list(b.shape)} b,
            float{list(gate.shape)} gate
        ) => (float[] y) {{
            sigmoid_1 = Sigmoid(gate)
            mul_1 = Mul(a, sigmoid_1)
            y = Einsum<equation = "ikc,jkc->ijc">(mul_1, b)
        }}""")

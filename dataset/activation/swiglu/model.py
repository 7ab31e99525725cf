import onnx


def make_model(gate, up):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        swiglu (
            bfloat16{list(gate.shape)} gate,
            bfloat16{list(up.shape)} up
        ) => (bfloat16[] y) {{
            gate_32 = Cast<to = 1>(gate)
            up_32 = Cast<to = 1>(up)
            sigmoid_1 = Sigmoid(gate_32)
            mul_1 = Mul(gate_32, sigmoid_1)
            y_32 = Mul(mul_1, up_32)
            y = Cast<to = 16>(y_32)
        }}""")

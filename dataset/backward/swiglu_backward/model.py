import onnx


def make_model(gate, up, dy):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        swiglu_backward (
            bfloat16{list(gate.shape)} gate,
            bfloat16{list(up.shape)} up,
            bfloat16{list(dy.shape)} dy
        ) => (bfloat16[] d_gate, bfloat16[] d_up)
        <float number_1 = {{ 1.0 }}> {{
            gate_32 = Cast<to = 1>(gate)
            up_32 = Cast<to = 1>(up)
            dy_32 = Cast<to = 1>(dy)
            s = Sigmoid(gate_32)
            mul_1 = Mul(dy_32, up_32)
            mul_2 = Mul(mul_1, s)
            sub_1 = Sub(number_1, s)
            mul_3 = Mul(gate_32, sub_1)
            add_1 = Add(number_1, mul_3)
            d_gate_32 = Mul(mul_2, add_1)
            mul_4 = Mul(dy_32, gate_32)
            d_up_32 = Mul(mul_4, s)
            d_gate = Cast<to = 16>(d_gate_32)
            d_up = Cast<to = 16>(d_up_32)
        }}""")

import onnx


def make_model(x_t, gate, up):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        gated_projection_decode (
            bfloat16{list(x_t.shape)} x_t,
            bfloat16{list(gate.shape)} gate,
            bfloat16{list(up.shape)} up
        ) => (bfloat16[] y) {{
            x_t_32 = Cast<to = 1>(x_t)
            gate_32 = Cast<to = 1>(gate)
            up_32 = Cast<to = 1>(up)
            transpose_1 = Transpose(gate_32)
            g = MatMul(transpose_1, x_t_32)
            sigmoid_1 = Sigmoid(g)
            mul_1 = Mul(g, sigmoid_1)
            transpose_2 = Transpose(up_32)
            mat_mul_1 = MatMul(transpose_2, x_t_32)
            y_32 = Mul(mul_1, mat_mul_1)
            y = Cast<to = 16>(y_32)
        }}""")

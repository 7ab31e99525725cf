import onnx


def make_model(frames, cos, sin):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        power_spectrum (
            bfloat16{list(frames.shape)} frames,
            bfloat16{list(cos.shape)} cos,
            bfloat16{list(sin.shape)} sin
        ) => (bfloat16[] y)
        <float number_1 = {{ 0.01 }}> {{
            frames_32 = Cast<to = 1>(frames)
            cos_32 = Cast<to = 1>(cos)
            sin_32 = Cast<to = 1>(sin)
            transpose_1 = Transpose(cos_32)
            real = MatMul(transpose_1, frames_32)
            transpose_2 = Transpose(sin_32)
            imaginary = MatMul(transpose_2, frames_32)
            mul_1 = Mul(real, real)
            mul_2 = Mul(imaginary, imaginary)
            add_1 = Add(mul_1, mul_2)
            add_2 = Add(add_1, number_1)
            y_32 = Log(add_2)
            y = Cast<to = 16>(y_32)
        }}""")

import onnx


def make_model(x_t, w, scale):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        int8_weights (
            bfloat16{list(x_t.shape)} x_t,
            int8{list(w.shape)} w,
            float{list(scale.shape)} scale
        ) => (bfloat16[] y) {{
            x_t_32 = Cast<to = 1>(x_t)
            transpose_1 = Transpose(x_t_32)
            cast_1 = Cast<to = 1>(w)
            mat_mul_1 = MatMul(transpose_1, cast_1)
            y_32 = Mul(mat_mul_1, scale)
            y = Cast<to = 16>(y_32)
        }}""")

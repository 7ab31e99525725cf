import onnx


def make_model(left_t, right):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        bf16_gemm (
            bfloat16{list(left_t.shape)} left_t,
            bfloat16{list(right.shape)} right
        ) => (bfloat16[] y) {{
            left_t_32 = Cast<to = 1>(left_t)
            right_32 = Cast<to = 1>(right)
            transpose_1 = Transpose(left_t_32)
            y_32 = MatMul(transpose_1, right_32)
            y = Cast<to = 16>(y_32)
        }}""")

import onnx


def make_model(left_t, right):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        mxfp8_gemm (
            bfloat16{list(left_t.shape)} left_t,
            bfloat16{list(right.shape)} right
        ) => (bfloat16[] y)
        <int64[2] sizes_1 = {{ 0, -1 }},
         int64[2] sizes_2 = {{ -1, {right.shape[1]} }}> {{
            left_t_32 = Cast<to = 1>(left_t)
            right_32 = Cast<to = 1>(right)
            transpose_1 = Transpose<perm = [1, 0, 2]>(left_t_32)
            reshape_1 = Reshape(transpose_1, sizes_1)
            transpose_2 = Transpose<perm = [0, 2, 1]>(right_32)
            reshape_2 = Reshape(transpose_2, sizes_2)
            y_32 = MatMul(reshape_1, reshape_2)
            y = Cast<to = 16>(y_32)
        }}""")

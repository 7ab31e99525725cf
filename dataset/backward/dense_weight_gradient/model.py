import onnx


def make_model(x, dy, y, total):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        dense_weight_gradient (
            bfloat16{list(x.shape)} x,
            bfloat16{list(dy.shape)} dy,
            bfloat16{list(y.shape)} y,
            float{list(total.shape)} total
        ) => (float[] updated)
        <float number_1 = {{ 0.0 }}> {{
            x_32 = Cast<to = 1>(x)
            dy_32 = Cast<to = 1>(dy)
            y_32 = Cast<to = 1>(y)
            transpose_1 = Transpose(x_32)
            greater_1 = Greater(y_32, number_1)
            where_1 = Where(greater_1, dy_32, number_1)
            mat_mul_1 = MatMul(transpose_1, where_1)
            updated = Add(total, mat_mul_1)
        }}""")

import onnx


def make_model(normal, dy, inverse):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        layernorm_backward (
            bfloat16{list(normal.shape)} normal,
            bfloat16{list(dy.shape)} dy,
            float{list(inverse.shape)} inverse
        ) => (bfloat16[] dx)
        <int64[1] sizes_1 = {{ 1 }}> {{
            normal_32 = Cast<to = 1>(normal)
            dy_32 = Cast<to = 1>(dy)
            reduce_mean_1 = ReduceMean(dy_32, sizes_1)
            sub_1 = Sub(dy_32, reduce_mean_1)
            mul_1 = Mul(dy_32, normal_32)
            reduce_mean_2 = ReduceMean(mul_1, sizes_1)
            mul_2 = Mul(normal_32, reduce_mean_2)
            sub_2 = Sub(sub_1, mul_2)
            dx_32 = Mul(inverse, sub_2)
            dx = Cast<to = 16>(dx_32)
        }}""")

import onnx


def make_model(x, dy, gain, inverse):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        rmsnorm_backward (
            bfloat16{list(x.shape)} x,
            bfloat16{list(dy.shape)} dy,
            float{list(gain.shape)} gain,
            float{list(inverse.shape)} inverse
        ) => (bfloat16[] dx)
        <int64[1] sizes_1 = {{ 1 }}> {{
            x_32 = Cast<to = 1>(x)
            dy_32 = Cast<to = 1>(dy)
            g = Mul(dy_32, gain)
            mul_1 = Mul(inverse, inverse)
            mul_2 = Mul(g, x_32)
            reduce_mean_1 = ReduceMean(mul_2, sizes_1)
            mul_3 = Mul(mul_1, reduce_mean_1)
            mul_4 = Mul(x_32, mul_3)
            sub_1 = Sub(g, mul_4)
            dx_32 = Mul(inverse, sub_1)
            dx = Cast<to = 16>(dx_32)
        }}""")

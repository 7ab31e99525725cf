import onnx


def make_model(x, gain):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        rmsnorm (
            bfloat16{list(x.shape)} x,
            float{list(gain.shape)} gain
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ 1 }},
         float number_1 = {{ 1e-06 }}> {{
            x_32 = Cast<to = 1>(x)
            mul_1 = Mul(x_32, x_32)
            reduce_mean_1 = ReduceMean(mul_1, sizes_1)
            add_1 = Add(reduce_mean_1, number_1)
            sqrt_1 = Sqrt(add_1)
            div_1 = Div(x_32, sqrt_1)
            y_32 = Mul(div_1, gain)
            y = Cast<to = 16>(y_32)
        }}""")

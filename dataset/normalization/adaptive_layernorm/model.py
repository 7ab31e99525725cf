import onnx


def make_model(x, scale, shift):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        adaptive_layernorm (
            bfloat16{list(x.shape)} x,
            float{list(scale.shape)} scale,
            float{list(shift.shape)} shift
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ 2 }},
         float number_1 = {{ 1e-06 }},
         float number_2 = {{ 1.0 }}> {{
            x_32 = Cast<to = 1>(x)
            reduce_mean_1 = ReduceMean(x_32, sizes_1)
            centred = Sub(x_32, reduce_mean_1)
            mul_1 = Mul(centred, centred)
            reduce_mean_2 = ReduceMean(mul_1, sizes_1)
            add_1 = Add(reduce_mean_2, number_1)
            sqrt_1 = Sqrt(add_1)
            div_1 = Div(centred, sqrt_1)
            add_2 = Add(number_2, scale)
            mul_2 = Mul(div_1, add_2)
            y_32 = Add(mul_2, shift)
            y = Cast<to = 16>(y_32)
        }}""")

import onnx


def make_model(x, free, guided):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        guided_denoising (
            float{list(x.shape)} x,
            float{list(free.shape)} free,
            float{list(guided.shape)} guided
        ) => (float[] y)
        <float number_1 = {{ 5.0 }},
         float number_2 = {{ 0.1 }},
         int64[1] sizes_1 = {{ 1 }}> {{
            sub_1 = Sub(guided, free)
            mul_1 = Mul(number_1, sub_1)
            noise = Add(free, mul_1)
            mul_2 = Mul(guided, guided)
            reduce_mean_1 = ReduceMean(mul_2, sizes_1)
            mul_3 = Mul(noise, noise)
            reduce_mean_2 = ReduceMean(mul_3, sizes_1)
            div_1 = Div(reduce_mean_1, reduce_mean_2)
            sqrt_1 = Sqrt(div_1)
            mul_4 = Mul(number_2, sqrt_1)
            mul_5 = Mul(noise, mul_4)
            y = Sub(x, mul_5)
        }}""")

import onnx


def make_model(x, bias, dy):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        bias_gelu_backward (
            bfloat16{list(x.shape)} x,
            float{list(bias.shape)} bias,
            bfloat16{list(dy.shape)} dy
        ) => (bfloat16[] dx, float[] d_bias)
        <float number_1 = {{ 0.5 }},
         float number_2 = {{ 1.0 }},
         float number_3 = {{ 0.70710678 }},
         float number_4 = {{ -0.5 }},
         float number_5 = {{ 0.39894228 }},
         int64[1] sizes_1 = {{ 1 }}> {{
            x_32 = Cast<to = 1>(x)
            dy_32 = Cast<to = 1>(dy)
            h = Add(x_32, bias)
            mul_1 = Mul(h, number_3)
            erf_1 = Erf(mul_1)
            add_1 = Add(number_2, erf_1)
            mul_2 = Mul(number_1, add_1)
            mul_3 = Mul(h, h)
            mul_4 = Mul(mul_3, number_4)
            exp_1 = Exp(mul_4)
            mul_5 = Mul(h, exp_1)
            mul_6 = Mul(mul_5, number_5)
            add_2 = Add(mul_2, mul_6)
            dx_32 = Mul(dy_32, add_2)
            d_bias = ReduceSum(dx_32, sizes_1)
            dx = Cast<to = 16>(dx_32)
        }}""")

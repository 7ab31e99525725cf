import onnx


def make_model(w, g, m, v):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        adamw (
            float{list(w.shape)} w,
            bfloat16{list(g.shape)} g,
            float{list(m.shape)} m,
            float{list(v.shape)} v
        ) => (float[] new_w, float[] new_m, float[] new_v)
        <float number_1 = {{ 0.9 }},
         float number_2 = {{ 0.1 }},
         float number_3 = {{ 0.99 }},
         float number_4 = {{ 0.01 }},
         float number_5 = {{ 0.999 }},
         float number_6 = {{ 1e-08 }}> {{
            g_32 = Cast<to = 1>(g)
            mul_1 = Mul(number_1, m)
            mul_2 = Mul(number_2, g_32)
            new_m = Add(mul_1, mul_2)
            mul_3 = Mul(number_3, v)
            mul_4 = Mul(number_4, g_32)
            mul_5 = Mul(mul_4, g_32)
            new_v = Add(mul_3, mul_5)
            mul_6 = Mul(number_5, w)
            mul_7 = Mul(number_4, new_m)
            sqrt_1 = Sqrt(new_v)
            add_1 = Add(sqrt_1, number_6)
            div_1 = Div(mul_7, add_1)
            new_w = Sub(mul_6, div_1)
        }}""")

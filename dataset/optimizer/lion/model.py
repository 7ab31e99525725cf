import onnx


def make_model(w, g, m):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        lion (
            float{list(w.shape)} w,
            bfloat16{list(g.shape)} g,
            float{list(m.shape)} m
        ) => (float[] new_w, float[] new_m)
        <float number_1 = {{ 0.01 }},
         float number_2 = {{ 7.0 }},
         float number_3 = {{ 0.99 }}> {{
            g_32 = Cast<to = 1>(g)
            mul_1 = Mul(number_2, m)
            add_1 = Add(mul_1, g_32)
            sign_1 = Sign(add_1)
            mul_2 = Mul(number_1, sign_1)
            new_w = Sub(w, mul_2)
            mul_3 = Mul(number_3, m)
            mul_4 = Mul(number_1, g_32)
            new_m = Add(mul_3, mul_4)
        }}""")

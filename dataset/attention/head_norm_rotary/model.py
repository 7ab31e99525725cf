import onnx


def make_model(q, cos, sin):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        head_norm_rotary (
            bfloat16{list(q.shape)} q,
            float{list(cos.shape)} cos,
            float{list(sin.shape)} sin
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ 2 }},
         float number_1 = {{ 1e-06 }}> {{
            q_32 = Cast<to = 1>(q)
            mul_1 = Mul(q_32, q_32)
            reduce_mean_1 = ReduceMean(mul_1, sizes_1)
            add_1 = Add(reduce_mean_1, number_1)
            sqrt_1 = Sqrt(add_1)
            div_1 = Div(q_32, sqrt_1)
            a, b = Split<axis = 2, num_outputs = 2>(div_1)
            mul_2 = Mul(a, cos)
            mul_3 = Mul(b, sin)
            sub_1 = Sub(mul_2, mul_3)
            mul_4 = Mul(b, cos)
            mul_5 = Mul(a, sin)
            add_2 = Add(mul_4, mul_5)
            y_32 = Concat<axis = 2>(sub_1, add_2)
            y = Cast<to = 16>(y_32)
        }}""")

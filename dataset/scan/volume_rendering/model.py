import onnx


def make_model(density, colour):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        volume_rendering (
            float{list(density.shape)} density,
            float{list(colour.shape)} colour
        ) => (float[] y)
        <int64 index_1 = {{ 1 }},
         float number_1 = {{ 1.0 }},
         int64[1] sizes_1 = {{ 2 }}> {{
            cum_sum_1 = CumSum<exclusive = 1>(density, index_1)
            neg_1 = Neg(cum_sum_1)
            exp_1 = Exp(neg_1)
            neg_2 = Neg(density)
            exp_2 = Exp(neg_2)
            sub_1 = Sub(number_1, exp_2)
            mul_1 = Mul(exp_1, sub_1)
            mul_2 = Mul(mul_1, colour)
            y = ReduceSum<keepdims = 0>(mul_2, sizes_1)
        }}""")

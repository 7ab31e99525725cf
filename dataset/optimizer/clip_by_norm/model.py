import onnx


def make_model(g):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        clip_by_norm (
            bfloat16{list(g.shape)} g
        ) => (bfloat16[] clipped)
        <float number_1 = {{ 1.0 }},
         float number_2 = {{ 100.0 }},
         int64[2] sizes_1 = {{ 0, 1 }}> {{
            g_32 = Cast<to = 1>(g)
            mul_1 = Mul(g_32, g_32)
            reduce_sum_1 = ReduceSum(mul_1, sizes_1)
            sqrt_1 = Sqrt(reduce_sum_1)
            div_1 = Div(number_2, sqrt_1)
            min_1 = Min(number_1, div_1)
            clipped_32 = Mul(g_32, min_1)
            clipped = Cast<to = 16>(clipped_32)
        }}""")

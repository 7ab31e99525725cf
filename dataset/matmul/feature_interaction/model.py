import onnx


def make_model(x):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        feature_interaction (
            float{list(x.shape)} x
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 1 }},
         float number_1 = {{ 0.5 }},
         int64[2] sizes_2 = {{ 1, 2 }}> {{
            total = ReduceSum(x, sizes_1)
            mul_1 = Mul(total, total)
            mul_2 = Mul(x, x)
            reduce_sum_1 = ReduceSum(mul_2, sizes_1)
            sub_1 = Sub(mul_1, reduce_sum_1)
            reduce_sum_2 = ReduceSum<keepdims = 0>(sub_1, sizes_2)
            y = Mul(number_1, reduce_sum_2)
        }}""")

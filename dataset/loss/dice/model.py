import onnx


def make_model(logits, truth):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        dice (
            float{list(logits.shape)} logits,
            float{list(truth.shape)} truth
        ) => (float[] y)
        <float number_1 = {{ 2.0 }},
         int64[1] sizes_1 = {{ 1 }}> {{
            shares = Softmax<axis = 0>(logits)
            mul_1 = Mul(shares, truth)
            reduce_sum_1 = ReduceSum<keepdims = 0>(mul_1, sizes_1)
            mul_2 = Mul(number_1, reduce_sum_1)
            add_1 = Add(shares, truth)
            reduce_sum_2 = ReduceSum<keepdims = 0>(add_1, sizes_1)
            y = Div(mul_2, reduce_sum_2)
        }}""")

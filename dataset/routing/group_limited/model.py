import onnx


def make_model(logits):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        group_limited (
            float{list(logits.shape)} logits
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 2 }},
         int64[1] sizes_2 = {{ 1 }},
         float number_1 = {{ 0.0 }},
         int64[2] sizes_3 = {{ 1, 2 }}> {{
            best = ReduceMax(logits, sizes_1)
            reduce_max_1 = ReduceMax(best, sizes_2)
            greater_or_equal_1 = GreaterOrEqual(best, reduce_max_1)
            sigmoid_1 = Sigmoid(logits)
            kept = Where(greater_or_equal_1, sigmoid_1, number_1)
            reduce_sum_1 = ReduceSum(kept, sizes_3)
            y = Div(kept, reduce_sum_1)
        }}""")

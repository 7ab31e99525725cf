import onnx


def make_model(logits):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        min_p (
            bfloat16{list(logits.shape)} logits
        ) => (bfloat16[] shares)
        <int64[1] sizes_1 = {{ 1 }},
         float number_1 = {{ 0.05 }},
         float number_2 = {{ 0.0 }}> {{
            logits_32 = Cast<to = 1>(logits)
            reduce_max_1 = ReduceMax(logits_32, sizes_1)
            sub_1 = Sub(logits_32, reduce_max_1)
            weights = Exp(sub_1)
            greater_or_equal_1 = GreaterOrEqual(weights, number_1)
            kept = Where(greater_or_equal_1, weights, number_2)
            reduce_sum_1 = ReduceSum(kept, sizes_1)
            shares_32 = Div(kept, reduce_sum_1)
            shares = Cast<to = 16>(shares_32)
        }}""")

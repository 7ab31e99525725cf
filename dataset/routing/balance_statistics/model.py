import onnx


def make_model(logits):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        balance_statistics (
            float{list(logits.shape)} logits
        ) => (float[] mass, float[] counts)
        <int64[1] sizes_1 = {{ 0 }},
         int64[1] sizes_2 = {{ 1 }}> {{
            softmax_1 = Softmax(logits)
            mass = ReduceSum(softmax_1, sizes_1)
            reduce_max_1 = ReduceMax(logits, sizes_2)
            greater_or_equal_1 = GreaterOrEqual(logits, reduce_max_1)
            cast_1 = Cast<to = 1>(greater_or_equal_1)
            counts = ReduceSum(cast_1, sizes_1)
        }}""")

import onnx


def make_model(logits):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        top_k_filter (
            float{list(logits.shape)} logits
        ) => (float[] kept)
        <int64[1] sizes_1 = {{ 16 }},
         int64[1] sizes_2 = {{ 1 }},
         float number_1 = {{ -30000.0 }}> {{
            best, places = TopK(logits, sizes_1)
            reduce_min_1 = ReduceMin(best, sizes_2)
            greater_or_equal_1 = GreaterOrEqual(logits, reduce_min_1)
            kept = Where(greater_or_equal_1, logits, number_1)
        }}""")

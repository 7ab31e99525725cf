import onnx


def make_model(logits):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        topk_gating (
            float{list(logits.shape)} logits
        ) => (float[] weights, int64[] experts)
        <int64[1] sizes_1 = {{ 4 }}> {{
            best, experts = TopK(logits, sizes_1)
            weights = Softmax(best)
        }}""")

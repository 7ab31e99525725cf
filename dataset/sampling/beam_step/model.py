import onnx


def make_model(logits, totals):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        beam_step (
            float{list(logits.shape)} logits,
            float{list(totals.shape)} totals
        ) => (float[] best, int64[] places)
        <int64[2] sizes_1 = {{ 0, -1 }},
         int64[1] sizes_2 = {{ {logits.shape[1]} }}> {{
            log_softmax_1 = LogSoftmax(logits)
            add_1 = Add(log_softmax_1, totals)
            reshape_1 = Reshape(add_1, sizes_1)
            best, places = TopK(reshape_1, sizes_2)
        }}""")

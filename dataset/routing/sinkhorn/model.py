import onnx


def make_model(logits):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        sinkhorn (
            float{list(logits.shape)} logits
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 0 }},
         int64[1] sizes_2 = {{ 1 }}> {{
            a = Softmax(logits)
            reduce_sum_1 = ReduceSum(a, sizes_1)
            b = Div(a, reduce_sum_1)
            reduce_sum_2 = ReduceSum(b, sizes_2)
            c = Div(b, reduce_sum_2)
            reduce_sum_3 = ReduceSum(c, sizes_1)
            d = Div(c, reduce_sum_3)
            reduce_sum_4 = ReduceSum(d, sizes_2)
            e = Div(d, reduce_sum_4)
            reduce_sum_5 = ReduceSum(e, sizes_1)
            y = Div(e, reduce_sum_5)
        }}""")

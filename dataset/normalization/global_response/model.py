import onnx


def make_model(x, gain):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        global_response (
            float{list(x.shape)} x
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 1 }},
         int64[1] sizes_2 = {{ 2 }}> {{
            mul_1 = Mul(x, x)
            reduce_sum_1 = ReduceSum(mul_1, sizes_1)
            norms = Sqrt(reduce_sum_1)
            mul_2 = Mul(gain, norms)
            reduce_mean_1 = ReduceMean(norms, sizes_2)
            div_1 = Div(mul_2, reduce_mean_1)
            mul_3 = Mul(x, div_1)
            y = Add(x, mul_3)
        }}""")
    weights = {"gain": gain}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

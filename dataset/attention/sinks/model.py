import onnx


def make_model(q, k, v, sinks):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        sinks (
            float{list(q.shape)} q,
            float{list(k.shape)} k,
            float{list(v.shape)} v
        ) => (float[] y)
        <float number_1 = {{ {q.shape[2] ** (-0.5)} }},
         int64[1] sizes_1 = {{ 2 }}> {{
            transpose_1 = Transpose<perm = [0, 2, 1]>(k)
            mat_mul_1 = MatMul(q, transpose_1)
            scores = Mul(mat_mul_1, number_1)
            reduce_max_1 = ReduceMax(scores, sizes_1)
            peak = Max(reduce_max_1, sinks)
            sub_1 = Sub(scores, peak)
            weights = Exp(sub_1)
            reduce_sum_1 = ReduceSum(weights, sizes_1)
            sub_2 = Sub(sinks, peak)
            exp_1 = Exp(sub_2)
            add_1 = Add(reduce_sum_1, exp_1)
            div_1 = Div(weights, add_1)
            y = MatMul(div_1, v)
        }}""")
    weights = {"sinks": sinks}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

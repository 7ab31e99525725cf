import onnx


def make_model(state, k, v, q):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        delta_rule_step (
            float{list(state.shape)} state,
            float{list(k.shape)} k,
            float{list(v.shape)} v,
            float{list(q.shape)} q
        ) => (float[] new, float[] y)
        <float number_1 = {{ 0.9 }},
         int64[1] sizes_1 = {{ 2 }}> {{
            decayed = Mul(number_1, state)
            mul_1 = Mul(decayed, k)
            reduce_sum_1 = ReduceSum(mul_1, sizes_1)
            sub_1 = Sub(v, reduce_sum_1)
            mul_2 = Mul(sub_1, k)
            new = Add(decayed, mul_2)
            mul_3 = Mul(new, q)
            y = ReduceSum(mul_3, sizes_1)
        }}""")

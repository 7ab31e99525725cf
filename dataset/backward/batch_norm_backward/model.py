import onnx


def make_model(normal, dy, factor):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        batch_norm_backward (
            float{list(normal.shape)} normal,
            float{list(dy.shape)} dy,
            float{list(factor.shape)} factor
        ) => (float[] dx, float[] d_gain)
        <int64[1] sizes_1 = {{ 0 }},
         float number_1 = {{ {1 / len(dy)} }}> {{
            mul_1 = Mul(dy, normal)
            d_gain = ReduceSum(mul_1, sizes_1)
            reduce_mean_1 = ReduceMean(dy, sizes_1)
            sub_1 = Sub(dy, reduce_mean_1)
            mul_2 = Mul(d_gain, number_1)
            mul_3 = Mul(normal, mul_2)
            sub_2 = Sub(sub_1, mul_3)
            dx = Mul(factor, sub_2)
        }}""")

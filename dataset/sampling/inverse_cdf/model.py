import onnx


def make_model(weights, share):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        inverse_cdf (
            bfloat16{list(weights.shape)} weights,
            float{list(share.shape)} share
        ) => (float[] tokens)
        <int64 index_1 = {{ 1 }},
         int64[1] sizes_1 = {{ 1 }}> {{
            weights_32 = Cast<to = 1>(weights)
            cum_sum_1 = CumSum(weights_32, index_1)
            reduce_sum_1 = ReduceSum(weights_32, sizes_1)
            mul_1 = Mul(share, reduce_sum_1)
            below = LessOrEqual(cum_sum_1, mul_1)
            cast_1 = Cast<to = 1>(below)
            tokens = ReduceSum(cast_1, sizes_1)
        }}""")

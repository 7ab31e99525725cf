import onnx


def make_model(x, mask):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        masked_mean_pool (
            bfloat16{list(x.shape)} x,
            bfloat16{list(mask.shape)} mask
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 1 }}> {{
            x_32 = Cast<to = 1>(x)
            mask_32 = Cast<to = 1>(mask)
            mul_1 = Mul(x_32, mask_32)
            total = ReduceSum<keepdims = 0>(mul_1, sizes_1)
            mul_2 = Mul(total, total)
            reduce_sum_1 = ReduceSum(mul_2, sizes_1)
            sqrt_1 = Sqrt(reduce_sum_1)
            y = Div(total, sqrt_1)
        }}""")

import onnx


def make_model(p, dy):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        softmax_backward (
            bfloat16{list(p.shape)} p,
            bfloat16{list(dy.shape)} dy
        ) => (bfloat16[] dx)
        <int64[1] sizes_1 = {{ 1 }}> {{
            p_32 = Cast<to = 1>(p)
            dy_32 = Cast<to = 1>(dy)
            mul_1 = Mul(p_32, dy_32)
            reduce_sum_1 = ReduceSum(mul_1, sizes_1)
            sub_1 = Sub(dy_32, reduce_sum_1)
            dx_32 = Mul(p_32, sub_1)
            dx = Cast<to = 16>(dx_32)
        }}""")

import onnx


def make_model(target, draft):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        speculative_residual (
            bfloat16{list(target.shape)} target,
            bfloat16{list(draft.shape)} draft
        ) => (bfloat16[] shares)
        <int64[1] sizes_1 = {{ 1 }}> {{
            target_32 = Cast<to = 1>(target)
            draft_32 = Cast<to = 1>(draft)
            sub_1 = Sub(target_32, draft_32)
            excess = Relu(sub_1)
            reduce_sum_1 = ReduceSum(excess, sizes_1)
            shares_32 = Div(excess, reduce_sum_1)
            shares = Cast<to = 16>(shares_32)
        }}""")

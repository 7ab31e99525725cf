import onnx


def make_model(new, old, advantage):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        clipped_policy (
            bfloat16{list(new.shape)} new,
            bfloat16{list(old.shape)} old,
            bfloat16{list(advantage.shape)} advantage
        ) => (float[] objective)
        <float number_1 = {{ 0.8 }},
         float number_2 = {{ 1.2 }},
         int64[1] sizes_1 = {{ 1 }}> {{
            new_32 = Cast<to = 1>(new)
            old_32 = Cast<to = 1>(old)
            advantage_32 = Cast<to = 1>(advantage)
            sub_1 = Sub(new_32, old_32)
            ratio = Exp(sub_1)
            mul_1 = Mul(ratio, advantage_32)
            clip_1 = Clip(ratio, number_1, number_2)
            mul_2 = Mul(clip_1, advantage_32)
            min_1 = Min(mul_1, mul_2)
            objective = ReduceSum(min_1, sizes_1)
        }}""")

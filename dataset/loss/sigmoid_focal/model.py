import onnx


def make_model(logits, targets):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        sigmoid_focal (
            bfloat16{list(logits.shape)} logits,
            bfloat16{list(targets.shape)} targets
        ) => (float[] loss)
        <float number_1 = {{ 1.0 }},
         float number_2 = {{ 2.0 }},
         int64[1] sizes_1 = {{ 1 }}> {{
            logits_32 = Cast<to = 1>(logits)
            targets_32 = Cast<to = 1>(targets)
            mul_1 = Mul(number_2, targets_32)
            sub_1 = Sub(number_1, mul_1)
            wrong = Mul(logits_32, sub_1)
            miss = Sigmoid(wrong)
            mul_2 = Mul(miss, miss)
            softplus_1 = Softplus(wrong)
            mul_3 = Mul(mul_2, softplus_1)
            loss = ReduceSum(mul_3, sizes_1)
        }}""")

import onnx


def make_model(logits):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        softmax_entropy (
            bfloat16{list(logits.shape)} logits
        ) => (float[] entropy)
        <int64[1] sizes_1 = {{ 1 }}> {{
            logits_32 = Cast<to = 1>(logits)
            logs = LogSoftmax(logits_32)
            exp_1 = Exp(logs)
            mul_1 = Mul(exp_1, logs)
            reduce_sum_1 = ReduceSum(mul_1, sizes_1)
            entropy = Neg(reduce_sum_1)
        }}""")

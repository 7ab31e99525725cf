import onnx


def make_model(logits, uniform, coolness):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        gumbel_argmax (
            bfloat16{list(logits.shape)} logits,
            float{list(uniform.shape)} uniform,
            float{list(coolness.shape)} coolness
        ) => (int32[] tokens) {{
            logits_32 = Cast<to = 1>(logits)
            mul_1 = Mul(logits_32, coolness)
            log_1 = Log(uniform)
            neg_1 = Neg(log_1)
            log_2 = Log(neg_1)
            sub_1 = Sub(mul_1, log_2)
            arg_max_1 = ArgMax<axis = 1>(sub_1)
            tokens = Cast<to = 6>(arg_max_1)
        }}""")

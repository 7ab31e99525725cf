import onnx


def make_model(logits, counts):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        repetition_penalty (
            bfloat16{list(logits.shape)} logits,
            bfloat16{list(counts.shape)} counts
        ) => (bfloat16[] penalized)
        <float number_1 = {{ 0.0 }},
         float number_2 = {{ 0.8 }},
         float number_3 = {{ 1.25 }},
         float number_4 = {{ 0.25 }}> {{
            logits_32 = Cast<to = 1>(logits)
            counts_32 = Cast<to = 1>(counts)
            greater_1 = Greater(logits_32, number_1)
            mul_1 = Mul(logits_32, number_2)
            mul_2 = Mul(logits_32, number_3)
            lowered = Where(greater_1, mul_1, mul_2)
            greater_2 = Greater(counts_32, number_1)
            where_1 = Where(greater_2, lowered, logits_32)
            mul_3 = Mul(number_4, counts_32)
            penalized_32 = Sub(where_1, mul_3)
            penalized = Cast<to = 16>(penalized_32)
        }}""")

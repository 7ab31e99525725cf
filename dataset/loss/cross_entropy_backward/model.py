import onnx


def make_model(logits, labels, log_sums):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        cross_entropy_backward (
            bfloat16{list(logits.shape)} logits,
            int32{list(labels.shape)} labels,
            float{list(log_sums.shape)} log_sums
        ) => (bfloat16[] dx)
        <int64 index_1 = {{ 0 }},
         int64 index_2 = {{ {logits.shape[1]} }},
         int64 index_3 = {{ 1 }},
         float number_1 = {{ 0.9 }},
         float number_2 = {{ {0.1 / logits.shape[1]} }}> {{
            logits_32 = Cast<to = 1>(logits)
            cast_1 = Cast<to = 7>(labels)
            range_1 = Range(index_1, index_2, index_3)
            equal_1 = Equal(cast_1, range_1)
            hot = Cast<to = 1>(equal_1)
            sub_1 = Sub(logits_32, log_sums)
            exp_1 = Exp(sub_1)
            mul_1 = Mul(number_1, hot)
            sub_2 = Sub(exp_1, mul_1)
            dx_32 = Sub(sub_2, number_2)
            dx = Cast<to = 16>(dx_32)
        }}""")

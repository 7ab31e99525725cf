import onnx


def make_model(logits, labels):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        cross_entropy (
            bfloat16{list(logits.shape)} logits,
            int32{list(labels.shape)} labels
        ) => (float[] loss)
        <int64 index_1 = {{ 0 }},
         int64 index_2 = {{ {logits.shape[1]} }},
         int64 index_3 = {{ 1 }},
         int64[1] sizes_1 = {{ 1 }},
         float number_1 = {{ 0.0 }}> {{
            logits_32 = Cast<to = 1>(logits)
            cast_1 = Cast<to = 7>(labels)
            range_1 = Range(index_1, index_2, index_3)
            hot = Equal(cast_1, range_1)
            reduce_log_sum_exp_1 = ReduceLogSumExp(logits_32, sizes_1)
            where_1 = Where(hot, logits_32, number_1)
            reduce_sum_1 = ReduceSum(where_1, sizes_1)
            loss = Sub(reduce_log_sum_exp_1, reduce_sum_1)
        }}""")

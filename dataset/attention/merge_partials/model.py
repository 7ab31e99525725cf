import onnx


def make_model(parts, log_sums):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        merge_partials (
            bfloat16{list(parts.shape)} parts,
            float{list(log_sums.shape)} log_sums
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ 2 }},
         int64[1] sizes_2 = {{ 0 }}> {{
            parts_32 = Cast<to = 1>(parts)
            softmax_1 = Softmax(log_sums)
            transpose_1 = Transpose(softmax_1)
            unsqueeze_1 = Unsqueeze(transpose_1, sizes_1)
            mul_1 = Mul(parts_32, unsqueeze_1)
            y_32 = ReduceSum<keepdims = 0>(mul_1, sizes_2)
            y = Cast<to = 16>(y_32)
        }}""")

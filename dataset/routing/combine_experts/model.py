import onnx


def make_model(rows, places, gates):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        combine_experts (
            bfloat16{list(rows.shape)} rows,
            int32{list(places.shape)} places,
            float{list(gates.shape)} gates
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ 2 }},
         int64[1] sizes_2 = {{ 1 }}> {{
            rows_32 = Cast<to = 1>(rows)
            gather_1 = Gather(rows_32, places)
            unsqueeze_1 = Unsqueeze(gates, sizes_1)
            mul_1 = Mul(gather_1, unsqueeze_1)
            y_32 = ReduceSum<keepdims = 0>(mul_1, sizes_2)
            y = Cast<to = 16>(y_32)
        }}""")

import onnx


def make_model(codes, scale, offset):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        block_dequantize (
            int8{list(codes.shape)} codes,
            float{list(scale.shape)} scale,
            float{list(offset.shape)} offset
        ) => (bfloat16[] y)
        <int64[3] sizes_1 = {{ 0, -1, 128 }},
         int64[1] sizes_2 = {{ 2 }},
         int64[2] sizes_3 = {{ 0, -1 }}> {{
            cast_1 = Cast<to = 1>(codes)
            blocks = Reshape(cast_1, sizes_1)
            unsqueeze_1 = Unsqueeze(scale, sizes_2)
            mul_1 = Mul(blocks, unsqueeze_1)
            unsqueeze_2 = Unsqueeze(offset, sizes_2)
            add_1 = Add(mul_1, unsqueeze_2)
            y_32 = Reshape(add_1, sizes_3)
            y = Cast<to = 16>(y_32)
        }}""")

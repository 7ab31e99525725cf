import onnx


def make_model(x_t, w, scale):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        int4_weights (
            bfloat16{list(x_t.shape)} x_t,
            uint8{list(w.shape)} w,
            float{list(scale.shape)} scale
        ) => (bfloat16[] y)
        <float number_1 = {{ 0.0625 }},
         float number_2 = {{ 16.0 }},
         float number_3 = {{ 8.0 }},
         int64[3] sizes_1 = {{ {scale.shape[0]}, 128, -1 }},
         int64[1] sizes_2 = {{ 1 }},
         int64[2] sizes_3 = {{ {w.shape[0]}, -1 }}> {{
            x_t_32 = Cast<to = 1>(x_t)
            packed = Cast<to = 1>(w)
            mul_1 = Mul(packed, number_1)
            high = Floor(mul_1)
            mul_2 = Mul(high, number_2)
            sub_1 = Sub(packed, mul_2)
            concat_1 = Concat<axis = 1>(sub_1, high)
            sub_2 = Sub(concat_1, number_3)
            codes = Reshape(sub_2, sizes_1)
            transpose_1 = Transpose(x_t_32)
            unsqueeze_1 = Unsqueeze(scale, sizes_2)
            mul_3 = Mul(codes, unsqueeze_1)
            reshape_1 = Reshape(mul_3, sizes_3)
            y_32 = MatMul(transpose_1, reshape_1)
            y = Cast<to = 16>(y_32)
        }}""")

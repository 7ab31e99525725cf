import onnx


def make_model(x, w):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        strided_conv1d (
            bfloat16{list(x.shape)} x,
            bfloat16{list(w.shape)} w
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ 0 }}> {{
            x_32 = Cast<to = 1>(x)
            w_32 = Cast<to = 1>(w)
            unsqueeze_1 = Unsqueeze(x_32, sizes_1)
            transpose_1 = Transpose<perm = [2, 1, 0]>(w_32)
            conv_1 = Conv<strides = [2]>(unsqueeze_1, transpose_1)
            squeeze_1 = Squeeze(conv_1, sizes_1)
            y_32 = Relu(squeeze_1)
            y = Cast<to = 16>(y_32)
        }}""")

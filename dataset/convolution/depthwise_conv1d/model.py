import onnx


def make_model(x, w):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        depthwise_conv1d (
            bfloat16{list(x.shape)} x
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ 0 }},
         int64[1] sizes_2 = {{ 1 }}> {{
            x_32 = Cast<to = 1>(x)
            unsqueeze_1 = Unsqueeze(x_32, sizes_1)
            cast_1 = Cast<to = 1>(w)
            unsqueeze_2 = Unsqueeze(cast_1, sizes_2)
            conv_1 = Conv<group = {len(w)}>(unsqueeze_1, unsqueeze_2)
            y_32 = Squeeze(conv_1, sizes_1)
            y = Cast<to = 16>(y_32)
        }}""")
    weights = {"w": w}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

import onnx


def make_model(coarse, fine, w):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        pyramid_merge (
            float{list(coarse.shape)} coarse,
            float{list(fine.shape)} fine
        ) => (float[] y)
        <int64[4] sizes_1 = {{ 1, {coarse.shape[1]}, {fine.shape[2]}, {fine.shape[3]} }}> {{
            resize_1 = Resize<mode = "nearest">(coarse, "", "", sizes_1)
            conv_1 = Conv(fine, w)
            y = Add(resize_1, conv_1)
        }}""")
    weights = {"w": w}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

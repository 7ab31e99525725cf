import onnx


def make_model(steps, rates):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        timestep_embedding (
            float{list(steps.shape)} steps
        ) => (float[] y) {{
            angles = Mul(steps, rates)
            sin_1 = Sin(angles)
            cos_1 = Cos(angles)
            y = Concat<axis = 1>(sin_1, cos_1)
        }}""")
    weights = {"rates": rates}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

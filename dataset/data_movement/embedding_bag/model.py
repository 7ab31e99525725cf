import onnx


def make_model(names, table):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        embedding_bag (
            int32{list(names.shape)} names
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 1 }}> {{
            gather_1 = Gather(table, names)
            y = ReduceMean<keepdims = 0>(gather_1, sizes_1)
        }}""")
    weights = {"table": table}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return model

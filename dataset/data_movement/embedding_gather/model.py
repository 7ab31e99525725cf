import onnx


def make_model(table, tokens):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        embedding_gather (
            bfloat16{list(table.shape)} table,
            int32{list(tokens.shape)} tokens
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ -1 }}> {{
            table_32 = Cast<to = 1>(table)
            reshape_1 = Reshape(tokens, sizes_1)
            y_32 = Gather(table_32, reshape_1)
            y = Cast<to = 16>(y_32)
        }}""")

import onnx


def make_model(x):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        split_heads (
            bfloat16{list(x.shape)} x
        ) => (bfloat16[] y) {{
            x_32 = Cast<to = 1>(x)
            y_32 = Transpose<perm = [1, 0, 2]>(x_32)
            y = Cast<to = 16>(y_32)
        }}""")

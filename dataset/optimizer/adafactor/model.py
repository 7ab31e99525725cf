import onnx


def make_model(g):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        adafactor (
            float{list(g.shape)} g
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 1 }},
         int64[1] sizes_2 = {{ 0 }}> {{
            squares = Mul(g, g)
            rows = ReduceMean(squares, sizes_1)
            reduce_mean_1 = ReduceMean(rows, sizes_2)
            div_1 = Div(rows, reduce_mean_1)
            sqrt_1 = Sqrt(div_1)
            div_2 = Div(g, sqrt_1)
            reduce_mean_2 = ReduceMean(squares, sizes_2)
            sqrt_2 = Sqrt(reduce_mean_2)
            y = Div(div_2, sqrt_2)
        }}""")

import onnx


def make_model(a, b):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        box_overlap (
            float{list(a.shape)} a,
            float{list(b.shape)} b
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 0 }}> {{
            a_low, a_high = Split<num_outputs = 2>(a)
            b_low, b_high = Split<num_outputs = 2>(b)
            min_1 = Min(a_high, b_high)
            max_1 = Max(a_low, b_low)
            sub_1 = Sub(min_1, max_1)
            relu_1 = Relu(sub_1)
            common = ReduceProd<keepdims = 0>(relu_1, sizes_1)
            sub_2 = Sub(a_high, a_low)
            reduce_prod_1 = ReduceProd<keepdims = 0>(sub_2, sizes_1)
            sub_3 = Sub(b_high, b_low)
            reduce_prod_2 = ReduceProd<keepdims = 0>(sub_3, sizes_1)
            add_1 = Add(reduce_prod_1, reduce_prod_2)
            sub_4 = Sub(add_1, common)
            y = Div(common, sub_4)
        }}""")

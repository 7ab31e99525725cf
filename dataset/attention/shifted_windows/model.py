import onnx


def make_model(x):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        shifted_windows (
            float{list(x.shape)} x
        ) => (float[] y)
        <int64[1] sizes_1 = {{ 4 }},
         int64[1] sizes_2 = {{ {len(x)} }},
         int64[1] sizes_3 = {{ 0 }},
         int64[1] sizes_4 = {{ 1 }},
         int64[5] sizes_5 = {{ {len(x) // 8}, 8, {len(x) // 8}, 8, -1 }},
         int64[3] sizes_6 = {{ -1, 64, {x.shape[2]} }},
         float number_1 = {{ {x.shape[2] ** (-0.5)} }}> {{
            slice_1 = Slice(x, sizes_1, sizes_2, sizes_3)
            slice_2 = Slice(x, sizes_3, sizes_1, sizes_3)
            down = Concat<axis = 0>(slice_1, slice_2)
            slice_3 = Slice(down, sizes_1, sizes_2, sizes_4)
            slice_4 = Slice(down, sizes_3, sizes_1, sizes_4)
            rolled = Concat<axis = 1>(slice_3, slice_4)
            reshape_1 = Reshape(rolled, sizes_5)
            transpose_1 = Transpose<perm = [0, 2, 1, 3, 4]>(reshape_1)
            v = Reshape(transpose_1, sizes_6)
            transpose_2 = Transpose<perm = [0, 2, 1]>(v)
            mat_mul_1 = MatMul(v, transpose_2)
            mul_1 = Mul(mat_mul_1, number_1)
            softmax_1 = Softmax(mul_1)
            y = MatMul(softmax_1, v)
        }}""")

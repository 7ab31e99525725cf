import onnx


def make_model(tokens, dy, table):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        embedding_backward (
            int32{list(tokens.shape)} tokens,
            bfloat16{list(dy.shape)} dy,
            float{list(table.shape)} table
        ) => (float[] total)
        <int64 index_1 = {{ 0 }},
         int64 index_2 = {{ {table.shape[0]} }},
         int64 index_3 = {{ 1 }}> {{
            dy_32 = Cast<to = 1>(dy)
            cast_1 = Cast<to = 7>(tokens)
            range_1 = Range(index_1, index_2, index_3)
            equal_1 = Equal(cast_1, range_1)
            hot = Cast<to = 1>(equal_1)
            transpose_1 = Transpose(hot)
            mat_mul_1 = MatMul(transpose_1, dy_32)
            total = Add(table, mat_mul_1)
        }}""")

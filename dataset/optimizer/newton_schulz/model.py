import onnx


def make_model(x):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        newton_schulz (
            float{list(x.shape)} x
        ) => (float[] y)
        <float number_1 = {{ 3.4445 }},
         float number_2 = {{ 2.0315 }},
         float number_3 = {{ 4.775 }}> {{
            transpose_1 = Transpose(x)
            gram = MatMul(x, transpose_1)
            mul_1 = Mul(number_1, x)
            mat_mul_1 = MatMul(gram, gram)
            mul_2 = Mul(number_2, mat_mul_1)
            mul_3 = Mul(number_3, gram)
            sub_1 = Sub(mul_2, mul_3)
            mat_mul_2 = MatMul(sub_1, x)
            y = Add(mul_1, mat_mul_2)
        }}""")

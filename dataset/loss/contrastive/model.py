import onnx


def make_model(images_t, texts_t):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        contrastive (
            bfloat16{list(images_t.shape)} images_t,
            bfloat16{list(texts_t.shape)} texts_t
        ) => (float[] loss)
        <float number_1 = {{ 10.0 }},
         int64[1] sizes_1 = {{ 1 }},
         int64[1] sizes_2 = {{ 0 }}> {{
            images_t_32 = Cast<to = 1>(images_t)
            texts_t_32 = Cast<to = 1>(texts_t)
            transpose_1 = Transpose(images_t_32)
            mat_mul_1 = MatMul(transpose_1, texts_t_32)
            scores = Mul(mat_mul_1, number_1)
            reduce_log_sum_exp_1 = ReduceLogSumExp(scores, sizes_1)
            mul_1 = Mul(images_t_32, texts_t_32)
            reduce_sum_1 = ReduceSum(mul_1, sizes_2)
            transpose_2 = Transpose(reduce_sum_1)
            mul_2 = Mul(transpose_2, number_1)
            loss = Sub(reduce_log_sum_exp_1, mul_2)
        }}""")

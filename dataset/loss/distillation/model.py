import onnx


def make_model(student, teacher):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        distillation (
            bfloat16{list(student.shape)} student,
            bfloat16{list(teacher.shape)} teacher
        ) => (float[] loss)
        <float number_1 = {{ 0.5 }},
         int64[1] sizes_1 = {{ 1 }}> {{
            student_32 = Cast<to = 1>(student)
            teacher_32 = Cast<to = 1>(teacher)
            mul_1 = Mul(student_32, number_1)
            s = LogSoftmax(mul_1)
            mul_2 = Mul(teacher_32, number_1)
            t = LogSoftmax(mul_2)
            exp_1 = Exp(t)
            sub_1 = Sub(t, s)
            mul_3 = Mul(exp_1, sub_1)
            loss = ReduceSum(mul_3, sizes_1)
        }}""")

import onnx


def make_model(x_t, w, experts):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        grouped_matmul (
            bfloat16{list(x_t.shape)} x_t,
            bfloat16{list(w.shape)} w,
            int32{list(experts.shape)} experts
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ -1 }}> {{
            x_t_32 = Cast<to = 1>(x_t)
            w_32 = Cast<to = 1>(w)
            transpose_1 = Transpose<perm = [0, 2, 1]>(x_t_32)
            reshape_1 = Reshape(experts, sizes_1)
            gather_1 = Gather(w_32, reshape_1)
            y_32 = MatMul(transpose_1, gather_1)
            y = Cast<to = 16>(y_32)
        }}""")

import onnx


def make_model(x):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23]>
        average_pool (
            bfloat16{list(x.shape)} x
        ) => (bfloat16[] y)
        <int64[1] sizes_1 = {{ 0 }}> {{
            x_32 = Cast<to = 1>(x)
            unsqueeze_1 = Unsqueeze(x_32, sizes_1)
            average_pool_1 = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(unsqueeze_1)
            y_32 = Squeeze(average_pool_1, sizes_1)
            y = Cast<to = 16>(y_32)
        }}""")

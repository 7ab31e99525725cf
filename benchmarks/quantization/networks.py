"""A scikit-learn scaler and perceptron as one ONNX model, which takes raw features."""

import numpy as np
import onnx
import onnx.parser
from sklearn.pipeline import Pipeline

ROWS = 64
TARGETS = ("trn2", "vek280")


def as_onnx(pipeline: Pipeline, result: str, head: str) -> onnx.ModelProto:
    """`head`, in ONNX text, makes `y`, of type `result`, from the scaled input `z` and last sum `h`."""
    scaler, network = pipeline[0], pipeline[-1]
    constants = {"mean": scaler.mean_, "deviation": scaler.scale_}
    lines, x = ["centred = Sub(x, mean)", "z = Div(centred, deviation)"], "z"
    for n, layer in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        constants[f"w{n}"], constants[f"b{n}"] = layer
        lines += [f"s{n} = Gemm({x}, w{n}, b{n})"]
        x = f"a{n}"
        lines += [f"{x} = Relu(s{n})" if n < len(network.coefs_) - 1 else f"h = Identity(s{n})"]
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 17]> network (float[N, {scaler.n_features_in_}] x) '
        f"=> ({result} y) {{ {' '.join(lines)} {head} }}"
    )
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model

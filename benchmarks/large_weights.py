"""Measures the memory that compiling takes, beside the size of the weights.

    python -m benchmarks.large_weights [--gigabytes 4] [--target trn2]

The model is a stack of gated MLPs in ONNX with external data, written to a temporary folder.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper


def write_model(path: Path, blocks: int, width: int = 4096, hidden: int = 11008, rows: int = 16) -> int:
    """Gives the bytes of its weights. They are stored transposed, as PyTorch has them."""
    random, nodes, tensors, x = np.random.default_rng(0), [], [], "x"
    with path.with_suffix(".data").open("wb") as data:

        def linear(source: str, name: str, *shape: int) -> str:
            tensor = TensorProto(name=f"{name}.weight", dims=shape, data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in (("location", path.with_suffix(".data").name), ("offset", data.tell())):
                tensor.external_data.add(key=key, value=str(value))
            ((random.random(shape, np.float32) - 0.5) * np.float32(2 / shape[1] ** 0.5)).tofile(data)
            tensors.append(tensor)
            nodes.append(helper.make_node("Gemm", [source, tensor.name], [name], name, transB=1))
            return name

        for n in range(blocks):
            gate, up = (linear(x, f"{name}{n}", hidden, width) for name in ("gate", "up"))
            nodes.append(helper.make_node("Sigmoid", [gate], [f"opened{n}"]))
            nodes.append(helper.make_node("Mul", [f"opened{n}", up], [f"gated{n}"]))
            nodes.append(
                helper.make_node("Add", [x, linear(f"gated{n}", f"down{n}", width, hidden)], [f"y{n}"])
            )
            x = f"y{n}"
        size = data.tell()
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, width])] for name in ("x", x)]
    graph = helper.make_graph(nodes, "stack", *ports, tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return size


def measured(*words: object) -> str:
    command = [sys.executable, "-m", "tilewright", *map(str, words)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0)
    if status:
        sys.exit(f"{words[0]} failed")
    return (
        f"{words[0]}: {usage.ru_maxrss / 1e6:.2f} GB at the peak, {usage.ru_utime + usage.ru_stime:.0f} CPU s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--target", default="trn2")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, artifact = Path(folder, "stack.onnx"), Path(folder, "stack.twx")
        size = write_model(model, int(np.ceil(args.gigabytes * 1e9 / (3 * 4 * 4096 * 11008))))
        print(f"{size / 1e9:.2f} GB of FP32 weights; all figures are measured")
        print(measured("compile", model, "--target", args.target, "-o", artifact))
        print(f"the artifact: {artifact.stat().st_size / 1e9:.2f} GB")
        print(measured("inspect", artifact))
        print(measured("export", artifact, Path(folder, "package")))


if __name__ == "__main__":
    main()

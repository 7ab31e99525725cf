"""Quantized weights stay narrow in HBM, and lose no more than their rounding must."""

import numpy as np
import pytest

import tilewright
from support.neuron import graph_for, normal
from tilewright.ir import DType, Quantization, interpreter

DEPTH, WIDTH = 256, 384


def weight_bytes(artifact):
    return sum(array.nbytes for array in artifact.program.weights.values())


@pytest.mark.parametrize(
    ("kind", "bits", "half_step"), [("int8", 8, 1 / 254), ("fp8", 8, 1 / 30), ("int4", 4, 1 / 14)]
)
@pytest.mark.parametrize("ranks", [1, 2])
def test_rounded_by_the_compiler(kind, bits, half_step, ranks, tmp_path):
    weights = normal(DEPTH, WIDTH) * np.geomspace(1e-3, 1, WIDTH, dtype=np.float32)
    weights[:, 5] = 0
    graph, data = graph_for(lambda b, x: b.matmul(x, b.constant(weights)), np.eye(DEPTH, dtype=np.float32))
    tilewright.compile(graph, target="trn2", quantize_weights=kind, tensor_parallel=ranks).save(
        tmp_path / "a.twx"
    )
    net = tilewright.load(tmp_path / "a.twx")
    assert weight_bytes(net.artifact) < 1.07 * DEPTH * WIDTH * bits / 8
    assert np.all(
        np.abs(net(data["x0"]) - weights) <= 1.01 * half_step * np.abs(weights).max(0) + np.abs(weights) / 128
    )
    assert tilewright.check(net, graph).passed


@pytest.mark.parametrize(("dtype", "zero"), [(DType.I8, 0), (DType.U8, 128), (DType.F8E4M3FN, 0)])
def test_as_they_arrive(dtype, zero):
    codes = np.clip(normal(DEPTH, WIDTH) * (150 if dtype.is_float else 40), *np.subtract(dtype.bounds, zero))
    quant = Quantization.of(dtype, np.linspace(0.01, 0.02, WIDTH), zero, axis=1)

    def build(b, x):
        return b.matmul(
            x, b.dequantize(b.constant(codes.round() + zero, dtype, quant)), b.constant(normal(WIDTH))
        )

    graph, data = graph_for(build, normal(3, DEPTH))
    artifact = tilewright.compile(graph, target="trn2", auto_cast="none")
    assert weight_bytes(artifact) < 1.05 * DEPTH * WIDTH
    wanted = interpreter.run(graph, data)["y0"]
    np.testing.assert_allclose(tilewright.load(artifact)(data["x0"]), wanted, 0, 1e-5 * np.abs(wanted).max())
    assert tilewright.check(artifact, graph).passed

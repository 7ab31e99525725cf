"""What the quantizers of ONNX Runtime and AMD Quark write, and QONNX's channels-last layers."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

from support.canonical import matches_onnxruntime
from support.compiled import assert_compiles, compiles_as_onnxruntime
from support.onnx_models import Model, run_onnxruntime
from support.readers import normal
from tilewright.errors import Refusal
from tilewright.frontends import read_model

RUNTIME = {"domain": "com.microsoft"}


def codes(*shape, high=256):
    return np.random.default_rng(shape).integers(0, high, shape).astype(np.uint8)


def dense(m):
    return m.MatMul(m.Relu(m.MatMul(m.input("x", [3, 12]), normal(12, 8))), normal(8, 5))


def convolution(m):
    return m.Conv(m.input("x", [1, 3, 5, 5]), normal(4, 3, 3, 3), normal(4), pads=[1] * 4)


def lstm(m):
    weights = normal(2, 16, 3), normal(2, 16, 4), normal(2, 32)
    return m.LSTM(m.input("x", [3, 2, 3]), *weights, hidden_size=4, direction="bidirectional")


def embedding(m):
    return m.MatMul(m.Relu(m.Gather(normal(9, 6), m.input("x", [1, 4], np.int64))), normal(6, 5))


def attention(m):
    return m.Attention(m.input("x", [1, 4, 8]), normal(8, 24) / 3, normal(24), num_heads=2, **RUNTIME)


@pytest.mark.parametrize(
    ("layers", "per_channel"),
    [
        (dense, False),
        (dense, True),
        (convolution, False),
        (lstm, True),
        (embedding, False),
        (attention, False),
    ],
)
def test_dynamic_quantization(layers, per_channel, tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    m, path = Model(), tmp_path / "dynamic.onnx"
    model = m.build(y=layers(m))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    # On AVX2, ONNX Runtime's sums of uint8 x int8 saturate.
    quantize_dynamic(model, path, per_channel=per_channel, weight_type=QuantType.QUInt8)
    model = onnx.load(path)
    assert any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node)
    compiles_as_onnxruntime(model)


@pytest.mark.parametrize("x", [np.zeros(6), np.arange(1, 7), -np.arange(1, 7)])
def test_a_dynamic_range_always_holds_zero(x):
    m = Model()
    results = m.DynamicQuantizeLinear(m.input("x", [6]), outputs=3)
    model = m.build(**dict(zip(["codes", "scale", "zero_point"], results, strict=True)))
    matches_onnxruntime(model, {"x": x.astype(np.float32)})


def test_the_fused_forms_of_dynamic_quantization():
    m = Model()
    x, weights, scales, zeros = m.input("x", [3, 8]), codes(8, 5), abs(normal(5)) / 99, codes(5)
    rounded, scale, zero = m.DynamicQuantizeLinear(x, outputs=3)
    first = m.DynamicQuantizeMatMul(x, weights, scales, zeros, normal(5), **RUNTIME)
    second = m.MatMulIntegerToFloat(rounded, weights, scale, scales, zero, zeros, normal(5), **RUNTIME)
    compiles_as_onnxruntime(m.build(first=first, second=second))


@pytest.mark.parametrize(
    ("bits", "depth", "zero_points"),
    [(4, 32, None), (4, 40, "packed"), (4, 40, "float"), (8, 40, None), (8, 32, "packed"), (2, 64, "packed")],
)
def test_weights_packed_in_blocks(bits, depth, zero_points):
    m, blocks = Model(), -(-depth // 16)
    zeros = {None: None, "packed": codes(6, -(-blocks * bits // 8)), "float": normal(6, blocks) + 8}
    operands = codes(6, blocks, 2 * bits), normal(6, blocks), zeros[zero_points], None, normal(6)
    x = m.input("x", [1, 3, depth])
    y = m.MatMulNBits(x, *operands, K=depth, N=6, bits=bits, block_size=16, **RUNTIME)
    compiles_as_onnxruntime(m.build(y=y))


def test_an_embedding_packed_in_blocks():
    m = Model()
    rows = m.input("rows", [1, 3], np.int64)
    y = m.GatherBlockQuantized(codes(5, 16), rows, normal(5, 2), codes(5, 1), block_size=16, **RUNTIME)
    compiles_as_onnxruntime(m.build(y=m.MatMul(y, normal(32, 4))), {"rows": np.array([[4, 0, 2]])})


def test_an_odd_width_of_packed_weights_is_refused():
    m = Model()
    x = m.input("x", [1, 16])
    y = m.MatMulNBits(x, codes(2, 1, 6), normal(2), K=16, N=2, bits=3, block_size=16, **RUNTIME)
    with pytest.raises(Refusal, match=r"3 bits.*Quantize to 2, 4 or 8 bits"):
        read_model(m.build(y=y))


@pytest.mark.parametrize(
    ("prefix", "domain", "dtype", "scale"),
    [
        ("Extended", "com.amd.quark", ml_dtypes.bfloat16, 1.0),
        ("Extended", "com.amd.quark", np.float16, 0.5),
        ("Vitis", "com.vai.quantize", np.int16, 2.0**-8),
    ],
)
def test_quark_rounds_to_sixteen_bits(prefix, domain, dtype, scale):
    m, zero = Model(), np.zeros((), dtype)

    def pair(x):
        rounded = m.node(f"{prefix}QuantizeLinear", x, scale, zero, domain=domain)
        return m.node(f"{prefix}DequantizeLinear", rounded, scale, zero, domain=domain)

    def rounded(x):
        return (np.rint(x / scale) if dtype is np.int16 else x / scale).astype(dtype).astype(
            np.float32
        ) * scale

    x, weights = normal(3, 8), normal(8, 5)
    graph = read_model(m.build(y=m.MatMul(pair(m.input("x", x.shape)), pair(weights))))
    assert_compiles(graph, [x], [rounded(x) @ rounded(weights)], tolerance=1e-5)


def test_channels_last_layers_match_the_standard_ones():
    def network(domain, layout):
        m = Model()
        x = m.Conv(
            m.input("x", layout(normal(1, 3, 7, 6)).shape), layout(normal(4, 3, 3, 2)), normal(4),
            pads=[1, 0, 1, 1], strides=[1, 2], domain=domain,
        )  # fmt: skip
        x = m.BatchNormalization(x, *normal(3, 4), abs(normal(4)), domain=domain)
        return m.build(y=m.MaxPool(x, kernel_shape=[3, 2], strides=[2, 1], domain=domain))

    def last(x):
        return np.moveaxis(x, 1, -1)

    x = normal(1, 3, 7, 6, seed=1)
    expected = run_onnxruntime(network("", np.asarray), {"x": x})["y"]
    assert_compiles(read_model(network("qonnx.custom_op.channels_last", last)), [last(x)], [last(expected)])


@pytest.mark.parametrize("fill", [0, 6])
def test_padding_whose_fill_is_quantized_too(fill):
    m = Model()
    x = m.Conv(m.qdq(m.input("x", [1, 2, 4, 4]), 2.0**-4, 3), m.dq(np.int8(codes(2, 2, 1, 1, high=9)), 0.25))
    padded = m.Pad(m.qdq(x, 0.125, -5), [0, 0, 1, 1, 0, 0, 1, 2], m.dq(np.array(fill, np.int8), 0.5))
    compiles_as_onnxruntime(m.build(y=m.qdq(padded, 0.125, -5)), tolerance=0)

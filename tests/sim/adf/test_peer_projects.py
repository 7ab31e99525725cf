"""Projects written by aie4ml run unchanged, give the exact results, and keep the hardware's rules."""

import re
from collections import namedtuple

import numpy as np
import pytest

from support.onnx_models import run_onnxruntime
from support.peer import ITERATIONS, PowerOfTwo, run_peer_project
from tilewright.hardware.aie.netlist import PortKind
from tilewright.hardware.aie.rules import check

Case = namedtuple("Case", "project inputs found expected")


def split(chains, length):
    return {"parallelism": {"cas_num": chains, "cas_length": length}}


def dense_with_cascades(m):
    hidden = m.dense(m.codes_in("x", [8, 96], 4), "fc1", (96, 64), 4, 2)
    return m.dense(hidden, "fc2", (64, 20), 2, 1), {"fc1": split(1, 3), "fc2": split(2, 2)}


def dense_with_a_merge(m):
    """The second layer has no cascade."""
    output, _ = dense_with_cascades(m)
    return output, {"fc1": split(2, 3), "fc2": split(1, 1)}


def dense_int16(m):
    return m.dense(m.codes_in("x", [8, 64], 8, np.int16), "fc", (64, 32), 8, 11, np.int16), {
        "fc": split(1, 2)
    }


def activation_matmul(m):
    product = m.MatMul(m.codes_in("a", [16, 32], 4), m.codes_in("b", [32, 32], 4), name="mm")
    return m.quantized(product, 0), {"mm": split(1, 1)}


def add(m):
    return m.quantized(m.Add(m.codes_in("a", [8, 64], 4), m.codes_in("b", [8, 64], 4)), 4), {}


def convolution(m):
    image = m.Transpose(m.codes_in("x", [1, 8, 8, 8], 4), perm=[0, 3, 1, 2])
    weights, bias = m.weights((8, 8, 3, 3), 7), m.weights((8,), 11, np.int32, 5000)
    features = m.Conv(image, weights, bias, pads=[1, 1, 1, 1], kernel_shape=[3, 3], name="conv")
    return m.Transpose(m.quantized(m.Relu(features), 2), perm=[0, 2, 3, 1]), {"conv": split(1, 1)}


def softmax(m):
    return m.quantized(m.Softmax(m.codes_in("x", [8, 32], 4), axis=-1), 8, np.uint8), {}


def layer_norm(m):
    gain, shift = m.weights((64,), 7), m.weights((64,), 7)
    return m.quantized(
        m.LayerNormalization(m.codes_in("x", [8, 64], 4), gain, shift, axis=-1, epsilon=2.0**-8), 5
    ), {}


def run_case(build, folder, **options):
    m = PowerOfTwo()
    output, directives = build(m)
    model = m.ending_in(output)
    inputs = {}
    for port in model.graph.input:
        shape = [size.dim_value for size in port.type.tensor_type.shape.dim]
        # Sums stay below 2^24, so that ONNX Runtime's float32 arithmetic is exact.
        limit, dtype = (2000, np.int16) if build is dense_int16 else (128, np.int8)
        inputs[port.name] = m.rng.integers(-limit, limit, (ITERATIONS, *shape)).astype(dtype)
    project, found = run_peer_project(model, inputs, folder, directives, **options)
    calls = [{name: values[index] for name, values in inputs.items()} for index in range(ITERATIONS)]
    expected = np.stack([run_onnxruntime(model, call)["y"] for call in calls])
    assert len(np.unique(expected)) > 20
    assert check(project.netlist, project.device) == []
    return Case(project, inputs, found.reshape(expected.shape), expected)


@pytest.mark.parametrize("build", [dense_int16, dense_with_a_merge, activation_matmul, add, convolution])
def test_results_are_exact(build, tmp_path):
    *_, found, expected = run_case(build, tmp_path)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("part", ["xilinx_vek280_base", "vek385_base"])
def test_cascades_and_memory_tiles_are_exact_on_both_generations(part, tmp_path):
    project, _, found, expected = run_case(dense_with_cascades, tmp_path, part=part)
    np.testing.assert_array_equal(found, expected)
    assert project.device.name in part
    assert project.netlist.shared_buffers
    assert sum(port.kind is PortKind.CASCADE for each in project.netlist.kernels for port in each.inputs) == 4


def test_layer_norm_is_within_one_step(tmp_path):
    *_, found, expected = run_case(layer_norm, tmp_path)
    assert np.abs(found - expected).max() <= 2.0**-5


def test_softmax_is_exactly_what_its_own_approximation_gives(tmp_path):
    """That is up to two steps from the truth: rows sum to 255, and the reciprocal keeps about 8 bits."""
    case = run_case(softmax, tmp_path)
    text = (tmp_path / "src" / "parameters.h").read_text()
    constant = {name: int(value) for name, value in re.findall(r"(\w+) *= *(-?\d+);", text)}

    def shifted(values, bits):
        return np.rint(values / 2.0**bits).astype(np.int64) if "conv_even" in text else values >> bits

    x, bits = case.inputs["x"].astype(np.int64), constant["EXP_ZF"]
    exponent = (x.max(axis=-1, keepdims=True) - x) * constant["EXP_KQ"]
    whole, fraction = shifted(exponent, bits), exponent % 2**bits
    slope = shifted(fraction * constant["EXP_A2"], bits) + constant["EXP_B1"]
    power = shifted(slope * fraction, bits) + constant["EXP_C0"]
    for halvings in (1, 2, 4, 8):
        power = np.where(whole & halvings, shifted(power, halvings), power)
    power[whole >= 16] = 0
    reciprocal = (255 << constant["INV_SHIFT"]) // power.sum(axis=-1, keepdims=True)
    np.testing.assert_array_equal(case.found * 256, shifted(power * reciprocal, constant["INV_SHIFT"]))
    assert np.abs(case.found - case.expected).max() * 256 <= 2

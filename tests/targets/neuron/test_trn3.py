import ml_dtypes
import numpy as np
import pytest

import tilewright
from benchmarks import neuron_networks as networks
from support.neuron import assert_matches, graph_for, normal
from tilewright.ir import DType, ops

TRN3 = ({"target": "trn3"}, {"target": "trn3", "optlevel": 1, "logical_nc_config": 1})


def mx_layer(weights, bits):
    return lambda b, x: b.apply(
        ops.MxMatMul(DType.F32, bits), b.cast(x, DType.BF16), b.constant(weights, DType.BF16)
    )


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    ("rows", "depth", "width"), [((1,), 130, 2), ((3, 171), 512, 130), ((9,), 2900, 650)]
)
def test_mx_kernels_round_as_the_interpreter_does(rows, depth, width, bits):
    spread = np.exp2(np.arange(depth) % 23 - 11).astype(np.float32)
    layer = mx_layer(normal(depth, width) / spread[:, None], bits)
    assert_matches(layer, normal(*rows, depth) * spread, setups=TRN3)


def test_ranks_keep_the_groups_whole():
    def build(b, x):
        return mx_layer(normal(600, 64), 4)(b, mx_layer(np.eye(256, 600), 4)(b, x))

    assert_matches(build, normal(8, 256), setups=[{"target": "trn3", "tensor_parallel": 2}])


@pytest.mark.parametrize(
    ("option", "kind", "least_db"), [("auto_cast_type", "mxfp8", 26), ("quantize_weights", "mxfp4", 16)]
)
def test_auto_cast_to_mx(option, kind, least_db, tmp_path):
    weights = normal(1024, 256)
    graph, data = graph_for(lambda b, x: b.matmul(x, b.constant(weights, DType.F32)), normal(16, 1024))
    tilewright.compile(graph, target="trn3", **{option: kind}).save(tmp_path / "mx.twx")
    model, exact = tilewright.load(tmp_path / "mx.twx"), data["x0"] @ weights
    noise = np.asarray(model(data["x0"])) - exact
    assert least_db < 10 * np.log10((exact**2).sum() / (noise**2).sum()) < least_db + 6
    assert model.profile().hbm_read_bytes < 2 * data["x0"].nbytes + weights.size * (int(kind[-1]) + 1.1) / 8


def test_an_encoder_in_mx_keeps_the_contract():
    graph = networks.encoder(32, width=256, depth=3)
    artifact = tilewright.compile(graph, target="trn3", auto_cast_type="mxfp8")
    report = tilewright.check(artifact, graph)
    assert report.passed, report


def test_mx_needs_trn3():
    with pytest.raises(tilewright.Refusal, match="trn2 cannot multiply mxfp4"):
        tilewright.compile(networks.matmul(8), target="trn2", auto_cast_type="mxfp4")


def test_ocp_fp8_is_multiplied_as_it_is():
    x = (normal(16, 512) * 100).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    weights = normal(512, 32)
    assert_matches(lambda b, x: b.matmul(x, b.constant(weights, DType.F8E4M3FN)), x, setups=TRN3)
    assert_matches(lambda b, x: b.cast(x, DType.F8E4M3FN, saturate=True), normal(8, 8) * 400, setups=TRN3)

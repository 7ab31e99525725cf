from dataclasses import replace

import numpy as np
import pytest

import tilewright
from support.mutations import DATA, compiled, network
from support.onnx_models import Model, run_onnxruntime
from tilewright.ir import interpreter
from tilewright.runtime.saturation import SaturationTally

WEIGHTS = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)


def dense(then, gain=1):
    m = Model()
    return m.build(y=then(m, m.MatMul(m.input("x", [32, 16]), gain * WEIGHTS, name="fc")))


def saturated(artifact, rows):
    tally = SaturationTally(artifact, artifact.reference)
    tally.add(interpreter.bind(artifact.program.graph, {"x": rows}))
    return {layer.layer: layer for layer in tally.layers() if layer.fraction}


def test_a_clipped_score_is_reported_with_a_remedy_that_works():
    model = dense(lambda m, h: m.ReduceSum(m.Mul(h, h), np.int64([1])))
    anomalies = 6 * DATA[::-1]
    narrow = tilewright.compile(model, target="trn2", calibrate=DATA, quantize="int8")
    report = tilewright.check(narrow, model, anomalies)
    assert not report.passed
    assert report.saturated[0].layer == "input 'x'" and report.saturated[0].fraction > 0.1
    assert "Calibrate on data that includes such samples, or compile without --calibrate" in str(report)
    for options in ({"calibrate": np.r_[DATA, anomalies]}, {}, {"calibrate": DATA}):
        artifact = tilewright.compile(model, target="trn2", **options)
        scores = tilewright.load(artifact)(anomalies)
        np.testing.assert_allclose(scores, run_onnxruntime(model, {"x": anomalies})["y"], rtol=0.05)


@pytest.mark.parametrize("target", ["trn2", "vek280"])
@pytest.mark.parametrize("keeps_source", [True, False])
def test_the_layer_that_clips_is_named_and_counted(target, keeps_source):
    """These rows stay within the input's range, but line up with the weights."""
    artifact = compiled(target, "int8")
    source = artifact.reference
    artifact = artifact if keeps_source else replace(artifact, reference=None)
    assert not saturated(artifact, DATA / 2)
    first = next(x.constant for x in source.nodes if x.shape == (16, 16))
    found = saturated(artifact, 2 * np.sign(np.r_[first.T, first.T]))
    layer = next(iter(found.values()))
    assert layer.layer.startswith("fc0") and layer.reach > 1.5 * layer.limit
    assert 1 / 16 <= layer.fraction < 0.3


def test_a_ruinous_loss_fails_though_compile_measured_it_and_the_remedy_works():
    model = dense(lambda m, h: m.MatMul(m.Sin(h), WEIGHTS), gain=20)
    report = tilewright.check(
        tilewright.compile(model, target="trn2", calibrate=DATA, quantize="int8"), model, DATA
    )
    assert not report.passed and str(report).endswith("too narrow for the model. Compile with --min-sqnr 20.")
    assert tilewright.check(
        tilewright.compile(model, target="trn2", calibrate=DATA, min_sqnr=20), model, DATA
    ).passed


@pytest.mark.parametrize("target", ["trn2", "vek280"])
def test_a_models_own_bound_is_no_saturation(target):
    model = dense(lambda m, h: m.MatMul(m.Clip(h, np.float32(0), np.float32(6)), WEIGHTS))
    rows = np.sign(DATA)
    assert np.mean(rows @ WEIGHTS > 7) > 0.02
    assert not saturated(tilewright.compile(model, target=target, calibrate=rows), rows)


def test_a_branch_that_the_relu_after_its_sum_cuts_off_is_no_saturation():
    sunk = np.where(np.arange(16) < 4, -100, 0).astype(np.float32)
    square = WEIGHTS.T @ WEIGHTS
    model = dense(lambda m, h: m.MatMul(m.Relu(m.Add(h, m.Add(m.MatMul(h, square), sunk))), WEIGHTS))
    rows = np.sign(DATA)
    assert not saturated(tilewright.compile(model, target="vek280", calibrate=rows, quantize="int8"), rows)


def test_a_quantized_model_is_told_of_its_own_clipping():
    report = tilewright.check(compiled("trn2", "its own int8"), network("its own int8"), DATA * 8)
    assert report.passed
    assert report.saturated[0].fraction == pytest.approx(np.mean(np.abs(DATA * 8) > 8), abs=0.01)
    assert report.remedies == (
        "The source model clips these too: train it with a wider range if that is not meant.",
    )


def warnings_of(caplog, model, rows, **options):
    net = tilewright.load(tilewright.compile(model, target="trn2", **options))
    caplog.clear()
    net(rows)
    net(rows)
    return [record.getMessage() for record in caplog.records]


def test_run_warns_of_a_saturated_output(caplog):
    model = dense(lambda m, h: m.MatMul(h, np.tile(WEIGHTS, 5), name="wide"))
    assert warnings_of(caplog, model, DATA, calibrate=DATA) == []
    (warning,) = warnings_of(caplog, model, 2 * np.sign(np.tile(WEIGHTS @ WEIGHTS, 2).T), calibrate=DATA)
    assert (
        "output 'y' is saturated" in warning and "wide (it stops at" in warning and "Calibrate on" in warning
    )


@pytest.mark.parametrize("saturate", [False, True])
def test_run_warns_of_an_overflow_in_fp16_with_a_remedy_that_works(saturate, caplog):
    model = dense(lambda m, h: m.Mul(h, h, name="square"), gain=100)
    fp16 = {"auto_cast": "all", "auto_cast_type": "fp16", "enable_saturate_infinity": saturate}
    (warning,) = warnings_of(caplog, model, DATA, **fp16)
    assert "square" in warning and "--auto-cast-type bf16" in warning
    assert warnings_of(caplog, model, DATA, auto_cast="all", auto_cast_type="bf16") == []


def test_run_tells_the_models_own_nan_from_its_mask(caplog):
    (warning,) = warnings_of(caplog, dense(lambda m, h: m.Sqrt(h, name="root")), DATA)
    assert "holds NaN" in warning and "'root'" in warning and "meant for such input" in warning
    mask = np.where(np.arange(16) < 3, -np.inf, 0).astype(np.float32)
    assert warnings_of(caplog, dense(lambda m, h: m.Add(m.Tanh(h), mask)), DATA) == []

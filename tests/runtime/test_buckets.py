"""A model that is compiled for several lengths takes any input that padding cannot harm."""

import sys

import numpy as np
import onnx
import pytest

import tilewright
from support.neuron_sdk import install
from support.onnx_models import Model, run_onnxruntime
from support.readers import normal
from tilewright import Refusal
from tilewright.runtime.neuron import NeuronExecutor


def pooling(is_masked, gain=1):
    m = Model()
    x, mask = m.input("x", ["batch", "steps", 3]), m.input("mask", ["batch", "steps", 1])
    each = m.Mul(m.Tanh(m.Add(m.MatMul(x, normal(3, 4) * gain), normal(4))), mask)
    total = m.Div(m.ReduceSum(each, [1], keepdims=0), m.ReduceSum(mask, [1], keepdims=0))
    return m.build(each=each, mean=total if is_masked else m.ReduceMean(each, [1], keepdims=0))


def compiled(model, **options):
    return tilewright.compile(model, **{"target": "trn1", "auto_cast": "none", "buckets": (8, 4)} | options)


def data(length, rows=3):
    return {"x": normal(rows, length, 3), "mask": np.ones((rows, length, 1), np.float32)}


def assert_runs(net, model, length):
    found = net.run(data(length))
    for name, wanted in run_onnxruntime(model, data(length)).items():
        np.testing.assert_allclose(found[name], wanted, atol=1e-5, strict=True)


def test_a_call_takes_the_smallest_bucket_that_fits(tmp_path, monkeypatch):
    compiled(model := pooling(True), batch=2).save(tmp_path / "net.twx")
    net, lengths, run = tilewright.load(tmp_path / "net.twx"), [], NeuronExecutor.run
    monkeypatch.setattr(
        NeuronExecutor, "run", lambda self, x, *rest: lengths.append(x["x"].shape[2]) or run(self, x, *rest)
    )
    for length in (1, 4, 5):
        assert_runs(net, model, length)
    assert lengths == [4, 4, 8]
    with pytest.raises(Refusal, match="length of 9, and the largest bucket takes 8"):
        net.run(data(9))
    with pytest.raises(Refusal, match="do not have one length"):
        net.run(data(3) | {"x": normal(3, 4, 3)})
    net.load_weights(retrained := pooling(True, gain=2))
    assert_runs(net, retrained, 3)


@pytest.mark.parametrize("is_external", [False, True])
def test_buckets_share_their_weights(is_external, monkeypatch, tmp_path):
    monkeypatch.setattr("tilewright.ir.weight_file.MOST_BYTES_HELD", 0)
    m, weights = Model(), normal(256, 256)
    model = m.build(y=m.MatMul(m.input("x", [1, "steps", 256]), weights))
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=is_external)
    tilewright.load(compiled(tmp_path / "net.onnx")).export(tmp_path / "out")
    assert (tmp_path / "out/neuron_model/weights.bin").stat().st_size == weights.nbytes


def test_padding_that_would_change_the_results_is_refused():
    net = tilewright.load(compiled(model := pooling(False)))
    assert any("exactly a bucket's length" in note for note in net.artifact.program.summary.notes)
    assert_runs(net, model, 4)
    with pytest.raises(Refusal, match=r"would change the model's results\. Add 3 to --buckets"):
        net.run(data(3))
    assert_runs(tilewright.load(compiled(model, buckets=(3, 4))), model, 3)


def test_the_commands_and_the_package(cli, monkeypatch, tmp_path):
    onnx.save(model := pooling(True), "net.onnx")
    onnx.save(pooling(True, gain=2), "other.onnx")
    np.savez("x.npz", **data(3, rows=1))
    cli("compile net.onnx --target trn1 --auto-cast none --buckets 4,8")
    assert "mean at 4" in cli("check net.twx net.onnx x.npz").out
    cli("check net.twx other.onnx x.npz", status=1)
    cli("run net.twx x.npz -o ours.npz")
    cli("export net.twx out")
    sdk = install(tmp_path, monkeypatch)
    sdk.run(sys.executable, "-m", "neuron_model", "../x.npz", "-o", "../theirs.npz", cwd="out")
    for name, wanted in run_onnxruntime(model, data(3, rows=1)).items():
        for file in ("ours.npz", "theirs.npz"):
            np.testing.assert_allclose(np.load(file)[name], wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": {"x": (1, 4, 3)}}, "no input of the model has an open length"),
        ({"calibrate": data(8)}, "cannot be combined with --buckets"),
        ({"no_weights": True}, "cannot be read without its weights"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(Refusal, match=message):
        compiled(pooling(True), **options)

"""--outputs and --fix-input, in every front end. The advice of each refusal is followed."""

import re
import shlex

import numpy as np
import pytest

import tilewright
from support import mxnet_models
from support.onnx_models import Model, run_onnxruntime
from support.readers import assert_computes, normal
from tilewright.errors import Refusal
from tilewright.frontends import read_model
from tilewright.options import Options


def detector():
    m = Model()
    boxes = m.MatMul(m.input("x", [1, 6, 3]), normal(3, 4))
    scores = m.Sigmoid(m.Transpose(m.MatMul("x", normal(3, 2)), perm=[0, 2, 1]))
    most = m.input("most", ["count"], np.int64)
    return m.build(boxes=boxes, scores=scores, selected=m.NonMaxSuppression(boxes, scores, most))


def branching(second=lambda m: m.Sigmoid(m.MatMul("x", normal(4, 3, seed=1)))):
    m, first, other = Model(), Model(prefix="a"), Model(prefix="b")
    m.input("x", [2, 4])
    is_fast = m.Equal(m.input("rate", [], np.int64), 16000)
    bodies = first.graph(a=first.Tanh(first.MatMul("x", normal(4, 3)))), other.graph(b=second(other))
    return m.build(y=m.If(is_fast, then_branch=bodies[0], else_branch=bodies[1]))


def advised_outputs(model, **options):
    with pytest.raises(Refusal) as refusal:
        read_model(model, **options)
    return [names.split(",") for names in re.findall(r"--outputs (\S+)\.", str(refusal.value))]


def test_what_only_dropped_outputs_need_is_left_out_with_its_inputs():
    x = normal(1, 6, 3)
    expected = run_onnxruntime(detector(), {"x": x, "most": np.array([2])})
    operands, others = advised_outputs(detector())
    assert others == ["boxes", "scores"]
    for names in (operands, others):
        graph = read_model(detector(), outputs=names[::-1])
        assert (list(graph.inputs), list(graph.outputs)) == (["x"], names[::-1])
        assert_computes(graph, [x], [expected["scores"], expected["boxes"]])


def test_advice_can_be_pasted_whatever_the_ports_are_called(cli, tmp_path):
    m = Model()
    x = m.input("my $x", [2, "width"])
    (tmp_path / "m.onnx").write_bytes(m.build(**{"a, b": m.Relu(x), "z": m.Det(x)}).SerializeToString())
    (shape,) = re.findall(r"--input-shape .*(?=\.)", cli("inspect m.onnx", 2).err)
    command = ["inspect", "m.onnx", *shlex.split(shape.replace("SIZE", "2"))]
    (outputs,) = re.findall(r"--outputs .*(?=\.)", cli(command, 2).err)
    assert "a, b: float32[2,2]" in cli([*command, *shlex.split(outputs)]).out


def test_an_artifact_remembers_its_choice_of_ports(cli, tmp_path):
    m = Model()
    scaled = m.Mul(m.MatMul(m.input("x", [2, 4]), normal(4, 3)), m.input("gain", [3]))
    masked = m.Softmax(m.Add(scaled, m.input("mask", [2, 3])))
    (tmp_path / "m.onnx").write_bytes(m.build(y=masked, z=m.Det("x")).SerializeToString())
    np.save("mask.npy", [0, -np.inf, 0])
    flags = "--outputs y --fix-input gain=1,2.5,-3 --fix-input mask=mask.npy"
    assert "--outputs y." in cli("compile m.onnx --target trn2", 2).err
    assert "gain" not in cli(f"inspect m.onnx {flags}").out
    cli(f"compile m.onnx --target trn2 --auto-cast none --no-cache {flags}")
    cli("check m.twx m.onnx")
    x = normal(2, 4)
    powers = np.exp(x @ normal(4, 3) * [1, 2.5, -3]) * [1, 0, 1]
    np.testing.assert_allclose(tilewright.load("m.twx")(x), powers / powers.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("rate", [16000, 8000])
def test_a_branch_follows_an_input_whether_or_not_it_is_fixed(rate):
    inputs = {"x": normal(2, 4), "rate": np.array(rate)}
    expected = run_onnxruntime(branching(), inputs).values()
    assert_computes(read_model(branching()), inputs.values(), expected)
    fixed = read_model(branching(), fix_input={"rate": rate})
    assert_computes(fixed, [inputs["x"]], expected)
    assert fixed.operations == 2 * 2 * 4 * 3


@pytest.mark.parametrize("second", [lambda m: m.Relu("x"), lambda m: m.Det("x")])
def test_branches_that_cannot_both_be_computed_ask_for_the_input_to_be_fixed(second):
    with pytest.raises(Refusal, match="--fix-input rate=VALUE"):
        read_model(branching(second))
    graph = read_model(branching(second), fix_input={"rate": 16000}, batch=5)
    assert_computes(graph, [normal(5, 4)], [np.tanh(normal(5, 4) @ normal(4, 3))])


def test_a_fixed_input_gives_its_dynamic_axes_their_size():
    m = Model()
    model = m.build(y=m.Gather(m.input("x", ["batch", 4]), m.input("picks", ["count"], np.int64), axis=1))
    graph = read_model(model, fix_input={"picks": [3, 0, 3]}, batch=2)
    assert_computes(graph, [normal(2, 4)], [normal(2, 4)[:, [3, 0, 3]]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["Y"]}, "no output 'Y'. Did you mean 'y'"),
        ({"fix_input": {"rat": 1}}, "no input 'rat'. Did you mean 'rate'"),
        ({"fix_input": {"rate": 0.5}}, "holds int64, so it cannot be 0.5"),
        ({"fix_input": {"x": 1e60}}, "holds float32, so it cannot be 1e"),
        ({"fix_input": {"x": [1, 2, 3]}}, "Give one number, or all 8"),
        ({"fix_input": {"x": 1, "rate": 1}}, "no output depends on an input"),
    ],
)
def test_a_choice_that_does_not_fit_the_model_is_refused(options, message):
    with pytest.raises(Refusal, match=message):
        read_model(branching(), **options)


@pytest.mark.parametrize(
    "options", [{"outputs": [1]}, {"fix_input": ["a"]}, *({"fix_input": {"a": x}} for x in ("b", np.nan))]
)
def test_options_of_the_wrong_kind_are_refused(options):
    with pytest.raises(Refusal, match=next(iter(options)).replace("_", "-")):
        Options(target="trn2", **options)


def test_mxnet(tmp_path):
    s = mxnet_models.Symbol()
    total = s.apply(
        "elemwise_add", "sum", s.variable("x", __shape__=(2, 3)), s.variable("k", __shape__=(2, 3))
    )
    other = s.apply("_contrib_box_nms", "best", total)
    document = s.document() | {"heads": [[total, 0, 0], [other, 0, 0]]}
    s.document = lambda results: document
    (names,) = advised_outputs(s.save(tmp_path))
    graph = read_model(s.save(tmp_path), outputs=names, fix_input={"k": 2})
    assert_computes(graph, [normal(2, 3)], [normal(2, 3) + 2])


@pytest.mark.frameworks
def test_jax():
    jax = pytest.importorskip("jax")

    def function(x, steps):
        grown = jax.lax.fori_loop(0, steps, lambda _, value: value * 2, x)
        return {"grown": grown, "random": jax.lax.population_count(x.astype("int32"))}

    examples = normal(3), np.int32(0)
    with pytest.raises(Refusal, match="--fix-input steps=VALUE"):
        read_model(function, example_inputs=examples)
    options = {"example_inputs": examples, "fix_input": {"steps": 3}}
    (names,) = advised_outputs(function, **options)
    assert_computes(read_model(function, outputs=names, **options), [normal(3)], [normal(3) * 8])


@pytest.mark.frameworks
@pytest.mark.parametrize("form", ["module", "program", "file"])
def test_pytorch(form, tmp_path):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def forward(self, x, rate):
            if form == "module":
                y = x.sin() if rate == 8 else x.cos()
            else:
                y = torch.cond(rate == 8, lambda x: x.sin(), lambda x: x.cos(), [x])
            return {"peaks": torch.linalg.eigvalsh(x).to(torch.float64), "y": y}

    examples = torch.zeros(3, 3), torch.tensor(0)
    model = Net() if form == "module" else torch.export.export(Net(), examples)
    if form == "file":
        torch.export.save(model, model := tmp_path / "net.pt2")
    graph = read_model(model, example_inputs=examples, outputs=["y"], fix_input={"rate": 8})
    assert_computes(graph, [normal(3, 3)], [np.sin(normal(3, 3))])

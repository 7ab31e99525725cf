"""Models through the compiler and the emitted firmware, as a user runs them."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import tilewright
from benchmarks import mlps
from support.aie import differences
from support.random_graphs import DENSE, random_case
from tilewright.hardware.aie.names import named_as
from tilewright.sim.adf import plio_files
from tilewright.sim.adf.project import Project
from tilewright.targets.aie.plan import Plan

SMALL = mlps.Mlp(32, [24, 48, 16])
THROUGH_MEMORY = {
    "layers": {"fc0": {"copies": 1, "chains": 3, "length": 1}, "fc1": {"copies": 1, "chains": 1, "length": 2}}
}


@pytest.fixture(scope="module")
def small():
    model = mlps.build(SMALL)
    return model, tilewright.compile(model, target="vek280", directives=THROUGH_MEMORY)


@pytest.mark.parametrize("name", ["mlp7", "jet"])
def test_benchmarks_equal_onnx_runtime_bit_for_bit(name):
    model, x = mlps.build(mlps.MLPS[name]), mlps.samples(mlps.MLPS[name])
    expected = mlps.reference(model, x)
    assert expected.any()
    np.testing.assert_array_equal(tilewright.load(tilewright.compile(model, target="vek280"))(x), expected)


@pytest.mark.parametrize(
    ("seed", "scheme", "target", "goal"),
    [(0, "po2", "vek280", "throughput"), (1, "affine", "vek280", "tiles"), (2, "float", "vek280", "latency"),
     (3, "affine", "vek385", "latency")],
)  # fmt: skip
def test_random_dense_graphs_keep_the_contract(seed, scheme, target, goal):
    case = random_case(seed, scheme, DENSE, layers=3, chains=2)
    artifact = tilewright.compile(case.graph, target=target, optimize=goal, max_tiles=24)
    report = tilewright.check(artifact, case.graph, case.data)
    assert report.passed, report


@pytest.mark.parametrize(
    "case", ["po2_residual_two_in_two_out", "affine_dead_channels", "po2_int16_wide_accumulator"]
)
def test_edge_models(shared, case):
    path, arrays = shared / "edge-models" / f"{case}.onnx", np.load(shared / "edge-models" / f"{case}.npz")
    net = tilewright.load(tilewright.compile(path, target="vek280"))
    for name, found in net.run({name: arrays[f"in_{name}"] for name in net.inputs}).items():
        assert (found == arrays[f"out_{name}"]).mean() >= (1 if case.startswith("po2") else 0.99)


def test_the_exported_project_runs_unchanged_and_gives_its_expected_output(small, tmp_path):
    tilewright.load(small[1]).export(tmp_path / "project")
    project = Project(tmp_path / "project")
    planned = Plan.from_json(small[1].program.plan).netlist
    assert differences(named_as(project.netlist, planned), planned) == []
    text = (tmp_path / "project/data/expected/out0.txt").read_text()
    expected = plio_files.parse(text, np.dtype(np.int8), "out0")
    assert expected.any()
    np.testing.assert_array_equal(project.run().outputs["out0"], expected)


def test_no_name_can_alter_the_code():
    names = [
        "class",
        "*/ #error\n#error ??/",
        "a\\",
        "x" * 5000,
        "名前\u202e\x00",
        "fc.1",
        "fc_1",
        "$(shell id)",
    ]
    model = mlps.build(mlps.Mlp(2, [16] * (len(names) + 1)))
    for node, name in zip((node for node in model.graph.node if node.op_type == "Gemm"), names, strict=True):
        node.name = name
    model.graph.name = model.graph.input[0].name = model.graph.node[0].input[0] = names[1]
    layers = {name: {"column": 2 * n, "row": 0} for n, name in enumerate(names)}
    artifact = tilewright.compile(model, target="vek280", directives={"layers": layers})
    for path, text in artifact.program.sources.items():
        assert re.fullmatch(r"[\w/.]+", path)
        assert text.isascii()
        assert "#error" not in re.sub("//.*", "", text)
    assert tilewright.check(artifact, model).passed


@pytest.mark.parametrize("fault", ["stride", "shift"])
def test_check_names_the_layer_of_a_corrupted_stride_or_shift(small, fault):
    model, artifact = small
    sources, weights = dict(artifact.program.sources), dict(artifact.program.weights)
    if fault == "stride":
        head, access, tail = sources["src/graph.h"].rpartition("adf::read_access")
        sources["src/graph.h"] = head + access + tail.replace("{0, 8,", "{0, 4,", 1)
        assert sources != artifact.program.sources
    else:
        key = max(key for key in weights if "fc1" in key)
        weights[key] = weights[key].copy()
        weights[key].view(np.int32)[-16] += 1
    broken = replace(artifact, program=replace(artifact.program, sources=sources, weights=weights))
    failures = tilewright.check(broken, model).failures
    assert {finding.layer.split(" + ")[0] for finding in failures if finding.reference == "ir"} == {"fc1"}


def test_new_weights_need_no_new_code(small):
    net, x = tilewright.load(small[1]), mlps.samples(SMALL)
    retrained = mlps.build(SMALL, seed=5)
    (scale,) = (each for each in retrained.graph.initializer if each.name == "y_scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(np.float32(0.125), scale.name))
    retrained.graph.name = "retrained"
    before = net(x)
    net.load_weights(retrained)
    assert net.artifact.program.sources == small[1].program.sources
    np.testing.assert_array_equal(net(x), mlps.reference(retrained, x))
    assert not np.array_equal(net(x), before)

    with pytest.raises(tilewright.Refusal, match="needs other firmware"):
        net.load_weights(mlps.build(mlps.Mlp(32, [24, 48, 32])))
    np.testing.assert_array_equal(net(x), mlps.reference(retrained, x))


@pytest.mark.parametrize(
    ("mlp", "options"),
    [
        (SMALL, {"directives": THROUGH_MEMORY}),
        (mlps.Mlp(64, [256, 256, 256]), {"max_tiles": 24}),
        (mlps.MLPS["jet"], {"optimize": "latency"}),
    ],
)
def test_the_estimate_is_close_to_the_profile(mlp, options):
    artifact = tilewright.compile(mlps.build(mlp), target="vek280", **options)
    plan, profile = Plan.from_json(artifact.program.plan), tilewright.load(artifact).profile()
    assert plan.interval_cycles == pytest.approx(profile.interval_cycles, rel=0.1)
    assert plan.latency_cycles == pytest.approx(profile.latency_cycles, rel=0.1)
    assert not profile.warnings


@pytest.mark.slow
def test_o3_ranks_by_simulation():
    artifact = tilewright.compile(mlps.build(mlps.Mlp(8, [16, 16])), target="vek280", optlevel=3, max_tiles=2)
    profile = tilewright.load(artifact).profile()
    assert Plan.from_json(artifact.program.plan).interval_cycles == profile.interval_cycles


def test_inspect_has_the_proofs(small):
    proofs = " ".join(small[1].program.summary.proofs).lower()
    assert all(word in proofs for word in ("accumulator", "written", "deadlock"))

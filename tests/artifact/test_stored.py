"""Artifacts that earlier releases wrote. They are never rebuilt: every later release must still run them."""

import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tilewright
from support.stored_format import stored_fields
from tilewright.artifact import format1
from tilewright.artifact.archive import read_artifact
from tilewright.artifact.upgrade import FORMAT_VERSION
from tilewright.ir import Op, serialize, to_text
from tilewright.ir.coded import Coded
from tilewright.ir.ops import LoopOp
from tilewright.ir.parameter import Varying
from tilewright.runtime.check import compare

STORED = Path(__file__).with_name("stored")
TARGETS = ("vek280", "vek385", "trn2", "trn1", "inf2")
DESIGNS = sorted(path.stem for path in STORED.glob("format*-*-*.twx"))
ALL_INTEGERS = (
    "codes-vek280",
    "codes-vek385",
    "gemm-vek280",
    "lines-vek280",
    "loop-vek280",
    "turns-vek280",
    "streams-vek385",
)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def assert_same(design, options, found, expected):
    """The last bits of a float depend on the order of its sums, which differs between hosts."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if design.endswith(ALL_INTEGERS) or expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
    else:
        last_bits = 2**-20 if options.auto_cast == "none" else 2**-8
        np.testing.assert_allclose(found, expected, rtol=0, atol=last_bits * np.abs(expected).max())


@pytest.mark.parametrize("target", TARGETS)
def test_a_stored_artifact_opens_whole_and_runs(target):
    net = tilewright.load(STORED / f"format1-{target}.twx")
    with np.load(STORED / "format1.npz") as data:
        np.testing.assert_array_equal(net(data["x"]), data["y"])
    source = net.artifact.reference
    assert compare(net.artifact, source, source, None).passed
    assert net.profile().latency_us > 0


@pytest.mark.parametrize(
    "design", [pytest.param(name, marks=[pytest.mark.slow] * ("vek" in name)) for name in DESIGNS]
)
def test_a_stored_design_runs_to_the_same_outputs_profiles_and_exports(design, tmp_path):
    net = tilewright.load(STORED / f"{design}.twx")
    with np.load(STORED / f"{design}.npz") as data:
        found = net.run({name: data[f"in_{name}"] for name in net.inputs})
        for name in net.outputs:
            assert_same(design, net.artifact.options, found[name], data[f"out_{name}"])
    assert net.profile().latency_us > 0
    net.export(tmp_path)
    for name, text in net.artifact.program.sources.items():
        assert text in [path.read_text() for path in tmp_path.rglob(name)]


@pytest.mark.parametrize("design", DESIGNS)
def test_an_upgraded_artifact_is_saved_whole(design, tmp_path):
    old = read_artifact(STORED / f"{design}.twx")
    old.save(tmp_path / "new.twx")
    new = read_artifact(tmp_path / "new.twx")
    assert (new.options, new.source, new.program.summary) == (old.options, old.source, old.program.summary)
    assert (new.program.sources, new.program.plan) == (old.program.sources, old.program.plan)
    assert (new.reference and to_text(new.reference)) == (old.reference and to_text(old.reference))
    np.testing.assert_equal(dict(new.program.weights), dict(old.program.weights))


def test_the_stored_artifacts_use_every_op_of_their_format():
    stored = [members(STORED / f"{design}.twx") for design in DESIGNS if design.startswith("format1")]
    graphs = [json.loads(each[name]) for each in stored for name in ("ir.json", "reference.json")]
    assert {node["op"] for graph in graphs for node in graph["nodes"]} == set(format1.OPS)


def test_a_stored_language_model_generates_the_same_tokens():
    net = tilewright.load(STORED / "format2-generation.twx")
    with np.load(STORED / "format2-generation.npz") as data:
        np.testing.assert_array_equal(net.generate(data["prompt"], 4), data["tokens"])


def test_a_stored_artifact_without_weights_is_profiled_and_exported(tmp_path):
    net = tilewright.load(STORED / "format2-weightless.twx")
    assert net.profile().token_us > 0
    net.export(tmp_path)
    assert list(tmp_path.rglob("model.py"))


def test_what_is_stored_is_the_released_format():
    """If this fails, a stored class has changed. `docs/artifact.md` says what a new format needs."""
    assert list(stored_fields()) == (STORED / f"format{FORMAT_VERSION}.txt").read_text().splitlines()


def test_every_op_has_a_stored_name():
    classes = [Op]
    for parent in classes:
        classes += [op for op in parent.__subclasses__() if op.__module__.startswith("tilewright.ir.")]
    # Loops are written out before a graph is stored, and a coded weight is stored as any parameter.
    stored = {
        op for op in classes if not op.__subclasses__() and not issubclass(op, (LoopOp, Varying, Coded))
    }
    assert stored <= set(serialize.OPS.values())


@pytest.mark.parametrize("is_current", [False, True])
@pytest.mark.parametrize(
    ("member", "place"),
    [
        ("manifest.json", ["options"]),
        ("manifest.json", ["summary", "layers", 0]),
        ("plan.json", []),
        ("plan.json", ["netlist", "kernels", 0, "inputs", 0]),
        ("ir.json", ["nodes", -1, "attributes"]),
    ],
)
def test_an_unknown_field_is_refused_and_not_ignored(member, place, is_current, tmp_path):
    path = STORED / "format1-vek280.twx"
    if is_current:
        read_artifact(path).save(path := tmp_path / "current.twx")
    content = members(path)
    documents = {name: json.loads(content[name]) for name in ("manifest.json", member)}
    part = documents[member]
    for key in place:
        part = part[key]
    part["from_the_future"] = []
    if member != "manifest.json":
        content[member] = json.dumps(documents[member]).encode()
        documents["manifest.json"]["sha256"][member] = hashlib.sha256(content[member]).hexdigest()
    with zipfile.ZipFile(tmp_path / "net.twx", "w") as archive:
        for name, data in (content | {"manifest.json": json.dumps(documents["manifest.json"])}).items():
            archive.writestr(name, data)
    with pytest.raises(tilewright.Refusal, match="from_the_future"):
        tilewright.load(tmp_path / "net.twx").profile()

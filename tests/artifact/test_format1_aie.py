"""Format-1 firmware is mended as it is read. `test_stored.py` runs the result."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tilewright
from tilewright.artifact import format1_aie
from tilewright.artifact.archive import read_artifact
from tilewright.artifact.format1_headers import EDITS
from tilewright.ir import Builder, DType, Graph

STORED = Path(__file__).with_name("stored")


def released(design):
    with zipfile.ZipFile(STORED / f"format1-{design}.twx") as archive:
        names = (name for name in archive.namelist() if name.startswith("sources/"))
        sources = {name.removeprefix("sources/"): archive.read(name).decode() for name in names}
        return sources, json.loads(archive.read("ir.json"))


def test_every_edit_finds_its_text_in_the_released_headers():
    sources = released("codes-vek280")[0] | released("floats-vek280")[0]
    for header, edits in EDITS.items():
        text = sources[f"src/kernels/{header}"]
        for old, new in edits.items():
            assert old in text, (header, old)
            text = text.replace(old, new)


def test_export_names_a_stack_that_may_overflow(tmp_path, caplog):
    old = read_artifact(STORED / "format1-vek280.twx")
    assert "KNOWN_FAULTS.txt" not in old.program.sources
    sources, graph = released("vek280")
    sources["src/kernels/long.cpp"] = "using Formula = " + "tw::step::Constant<float>, " * 30
    format1_aie.mend("vek280", graph, sources, {})
    tilewright.load(replace(old, program=replace(old.program, sources=sources))).export(tmp_path)
    for report in (caplog.text, (tmp_path / "KNOWN_FAULTS.txt").read_text()):
        assert "long.cpp: its formula holds 30 constants" in report and "Compile the model again" in report


def test_new_weights_bring_new_firmware_and_say_so(caplog):
    net = tilewright.load(STORED / "format1-vek280.twx")
    model, ((name, port),) = net.artifact.reference, net.inputs.items()
    data = np.ones(port.shape, port.dtype.numpy) if net.artifact.source.input_ranges else None
    b = Builder("layer")
    x = b.input(name, port.shape)
    other = Graph("other", {name: x}, {"y": b.matmul(x, b.constant(np.eye(port.shape[-1], 3), DType.F32))})
    with pytest.raises(tilewright.Refusal, match="needs other firmware"):
        net.load_weights(other, calibrate=data)
    net.load_weights(model, calibrate=data)
    assert "build it again" in caplog.text
    assert "ProductTag" not in net.artifact.program.sources["src/kernels/dense.h"]

import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import tilewright
from support.fuzz import damaged_bytes
from support.small_models import two_layers
from tilewright import Refusal, limits
from tilewright.artifact import tensors
from tilewright.artifact.archive import read_artifact
from tilewright.ir import DType, to_text


@pytest.fixture(scope="module")
def artifact():
    return tilewright.compile(two_layers(), target="vek280", batch=8)


@pytest.fixture
def path(artifact, tmp_path):
    artifact.save(tmp_path / "net.twx")
    return tmp_path / "net.twx"


def edit(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def test_an_artifact_comes_back_whole(artifact, path):
    loaded = read_artifact(path)
    assert (loaded.options, loaded.source) == (artifact.options, artifact.source)
    assert (loaded.program.sources, loaded.program.summary) == (
        artifact.program.sources,
        artifact.program.summary,
    )
    assert to_text(loaded.program.graph) == to_text(artifact.program.graph)
    np.testing.assert_equal(dict(loaded.program.weights), dict(artifact.program.weights))
    loaded.save(path.with_name("again.twx"))
    assert path.with_name("again.twx").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("target", ["vek280", "trn2"])
def test_the_bytes_depend_on_neither_the_run_nor_the_folder(target, tmp_path, tilewright_process):
    contents = []
    for seed in ("1", "2"):
        (tmp_path / seed).mkdir()
        model, output = tmp_path / seed / "net.onnx", tmp_path / seed / "net.twx"
        onnx.save(two_layers(), model)
        done = tilewright_process(
            "compile", model, "--target", target, "-o", output, "--no-cache", PYTHONHASHSEED=seed
        )
        assert done.returncode == 0, done.stderr
        contents.append(output.read_bytes())
    assert contents[0] == contents[1]
    for folder in (tmp_path, Path(tilewright.__file__).parent):
        assert str(folder).encode() not in contents[0]


def test_equal_arrays_are_stored_once_and_narrow_floats_keep_their_type():
    big = DType.BF16.store(np.arange(4096))
    arrays = {"a": big, "b": big.reshape(64, 64).copy(), "c": DType.F8E4M3.store([1.5]), "d": np.array(True)}
    packed = tensors.Packed(arrays)
    entries, content = packed.entries, b"".join(packed.chunks())
    assert safetensors.numpy.load(content).keys() == {entry.key for entry in entries.values()}
    assert len(content) < 1.1 * big.nbytes
    for name, array in tensors.unpack(entries, io.BytesIO(content), None).items():
        assert (array.dtype, array.shape, array.tobytes()) == (
            arrays[name].dtype,
            arrays[name].shape,
            arrays[name].tobytes(),
        )


def test_a_newer_format_is_refused_with_the_release_that_it_needs(path):
    edit(path, lambda manifest, _: manifest.update(format_version=99, written_by="7.1.0", options=None))
    with pytest.raises(Refusal, match=r"format version 99.*Upgrade to Tilewright 7\.1\.0"):
        tilewright.load(path)


def test_a_changed_member_is_named(path):
    edit(path, lambda _, members: members.update({"plan.json": b"{}"}))
    with pytest.raises(Refusal, match=r"plan\.json does not match its checksum"):
        tilewright.load(path)


def test_a_source_cannot_leave_its_folder(artifact, path):
    replace(artifact, program=replace(artifact.program, sources={"../../evil.cpp": ""})).save(path)
    with pytest.raises(Refusal, match="leaves its folder"):
        tilewright.load(path)


def test_an_archive_that_unpacks_too_large_is_refused(path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    with pytest.raises(Refusal, match="bytes unpacked; the limit is 1,000"):
        tilewright.load(path)


def test_damage_is_refused_or_changes_nothing(path):
    sound, refused = path.read_bytes(), 0
    for seed in range(200):
        path.write_bytes(damaged_bytes(sound, seed))
        try:
            read_artifact(path).save(path)
        except Refusal:
            refused += 1
        else:
            assert path.read_bytes() == sound, seed
    assert refused > 150


def test_another_kind_of_file_is_refused(tmp_path):
    onnx.save(two_layers(), tmp_path / "net.onnx")
    with pytest.raises(Refusal, match="not a Tilewright artifact"):
        tilewright.load(tmp_path / "net.onnx")


def test_the_notebook_summary_keeps_names_as_text():
    page = tilewright.compile(two_layers(names=("<script>", "b")), target="vek280")._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page

"""The .twx file: a zip with a versioned manifest. `docs/artifact.md` describes the format."""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError

from tilewright import limits, records
from tilewright.artifact import tensors
from tilewright.artifact.bundle import Artifact, SourceFacts
from tilewright.artifact.program import Program, Summary
from tilewright.artifact.upgrade import FORMAT_VERSION, Contents, upgraded
from tilewright.errors import Refusal
from tilewright.files import DAMAGED_ARCHIVE, StrPath, atomic_file, open_file, require_relative
from tilewright.ir import serialize
from tilewright.options import Options
from tilewright.progress import step
from tilewright.version import VERSION

FORMAT = "tilewright-artifact"

_MANIFEST, _IR, _PLAN, _WEIGHTS = "manifest.json", "ir.json", "plan.json", "weights.safetensors"
_SOURCES = "sources/"
_REFERENCE = "reference.json"


@dataclass(frozen=True)
class _Header:
    """The fields that every format version keeps, so that any release can say which one it needs."""

    format: str
    format_version: int
    written_by: str


@dataclass(frozen=True)
class _Index:
    tensors: dict[str, tensors.TensorEntry]
    sha256: dict[str, str]


@dataclass(frozen=True)
class _Manifest(_Header):
    options: Options
    source: SourceFacts
    summary: Summary
    tensors: dict[str, tensors.TensorEntry]
    sha256: dict[str, str]


@step("Writing the artifact")
def write_artifact(artifact: Artifact, path: StrPath) -> None:
    program = artifact.program
    members = {_PLAN: _json(program.plan)}
    arrays = {f"{_PLAN}/{name}": array for name, array in program.weights.items()}
    for member_name, graph in ((_IR, program.graph), (_REFERENCE, artifact.reference)):
        if graph is not None:
            structure, constants = serialize.encode(graph)
            members[member_name] = _json(structure)
            arrays |= {f"{member_name}/{name}": array for name, array in constants.items()}
    entries, members[_WEIGHTS] = tensors.pack(arrays)
    members |= {_SOURCES + name: text.encode() for name, text in program.sources.items()}
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    manifest = _Manifest(
        FORMAT, FORMAT_VERSION, VERSION, artifact.options, artifact.source, program.summary, entries, sums
    )
    # Nothing is compressed: zlib's output differs between builds, and the bytes must not.
    with atomic_file(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in {_MANIFEST: _json(manifest, indent=1), **members}.items():
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o100644 << 16
            archive.writestr(member, content)


@step("Reading the artifact")
def read_artifact(path: StrPath) -> Artifact:
    where = os.fspath(path)
    with open_file(path) as stream:
        if not is_artifact(path):
            raise Refusal("is not a Tilewright artifact", "Make one with `tilewright compile`.", where)
        try:
            with zipfile.ZipFile(stream) as archive:
                limits.require_small_archive(archive.infolist(), where)
                return _read(archive, where)
        except (*DAMAGED_ARCHIVE, LookupError, TypeError, msgspec.MsgspecError, SafetensorError) as error:
            raise Refusal(f"is damaged ({error})", "Copy it or compile it again.", where) from error


def is_artifact(path: StrPath) -> bool:
    """Whether a file is meant as an artifact, sound or not. The manifest is always the first member."""
    if not Path(path).is_file():
        return False
    with open_file(path) as stream:
        start = stream.read(256)
    return start.startswith(b"PK") and (FORMAT.encode() in start or Path(path).suffix == ".twx")


def _read(archive: zipfile.ZipFile, where: str) -> Artifact:
    raw = json.loads(archive.read(_MANIFEST))
    header = msgspec.convert(raw, _Header)
    if header.format != FORMAT:
        raise ValueError("its manifest is of another kind")
    if header.format_version > FORMAT_VERSION:
        what = f"has format version {header.format_version}, and this release reads up to {FORMAT_VERSION}"
        raise Refusal(what, f"Upgrade to Tilewright {header.written_by} or later.", where)
    contents = upgraded(_contents(archive, raw, where), header.format_version)
    manifest = records.convert(contents.manifest, _Manifest)
    graphs = {
        name: serialize.decode(structure, _under(f"{name}/", contents.arrays))
        for name, structure in contents.graphs.items()
    }
    program = Program(
        graph=graphs[_IR],
        sources=contents.sources,
        weights=_under(f"{_PLAN}/", contents.arrays),
        plan=contents.plan,
        summary=manifest.summary,
    )
    return Artifact(manifest.options, manifest.source, program, graphs.get(_REFERENCE))


def _contents(archive: zipfile.ZipFile, manifest: dict[str, Any], where: str) -> Contents:
    index = msgspec.convert(manifest, _Index)
    members = {name: archive.read(name) for name in index.sha256}
    for name, content in members.items():
        require_relative(name, where)
        if hashlib.sha256(content).hexdigest() != index.sha256[name]:
            raise ValueError(f"{name} does not match its checksum")
    return Contents(
        manifest=manifest,
        plan=json.loads(members[_PLAN]),
        graphs={name: json.loads(members[name]) for name in (_IR, _REFERENCE) if name in members},
        sources={name: content.decode() for name, content in _under(_SOURCES, members).items()},
        arrays=tensors.unpack(index.tensors, members[_WEIGHTS]),
    )


def _json(value: object, indent: int | None = None) -> bytes:
    # The standard encoder keeps infinities, which masks and padding hold.
    return json.dumps(msgspec.to_builtins(value), indent=indent).encode()


def _under(prefix: str, items: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in items.items() if name.startswith(prefix)}

"""The .twx file: a zip with a versioned manifest. `docs/artifact.md` describes the format."""

import hashlib
import io
import json
import os
import struct
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from tilewright import limits, records
from tilewright.artifact import tensors
from tilewright.artifact.bundle import Artifact, SourceFacts
from tilewright.artifact.program import Program, Summary
from tilewright.artifact.upgrade import FORMAT_VERSION, Contents, upgraded
from tilewright.errors import Refusal
from tilewright.files import DAMAGED_ARCHIVE, StrPath, atomic_file, open_file, require_relative
from tilewright.generation import Generation
from tilewright.ir import Array, Graph, Node, Weights, serialize, weight_file
from tilewright.ir.parameter import unfolded
from tilewright.ir.weight_file import WeightFile
from tilewright.options import Options
from tilewright.progress import step
from tilewright.version import VERSION

FORMAT = "tilewright-artifact"

_MANIFEST, _IR, _PLAN, _WEIGHTS = "manifest.json", "ir.json", "plan.json", "weights.safetensors"
_SOURCES = "sources/"
_REFERENCE, _RECIPES = "reference.json", "weights.json"
_TOKENIZER = "tokenizer.json"
_LOCAL_HEADER = struct.Struct("<26x2H")
"""What comes before a member of a zip. It ends with the lengths of two more fields."""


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
    entries: dict[str, Summary] = field(default_factory=dict)
    generation: Generation | None = None


@step("Writing the artifact")
def write_artifact(artifact: Artifact, path: StrPath) -> None:
    members: dict[str, bytes] = {}
    arrays: dict[str, Array | Node] = {}
    graphs = {_REFERENCE: artifact.reference}
    for folder, program in (("", artifact.program), *((_folder(n), x) for n, x in artifact.entries.items())):
        members[folder + _PLAN] = _json(program.plan)
        members |= {folder + _SOURCES + name: text.encode() for name, text in program.sources.items()}
        graphs |= {folder + _IR: program.graph, folder + _RECIPES: _recipes(program)}
        if graphs[folder + _RECIPES] is None:
            arrays |= {f"{folder}{_PLAN}/{name}": array for name, array in program.weights.items()}
    for member_name, graph in graphs.items():
        if graph is not None:
            structure, constants = serialize.encode(graph)
            members[member_name] = _json(structure)
            arrays |= {f"{member_name}/{place}": graph.nodes[int(place)] for place in constants}
    packed, generation = tensors.Packed(arrays), artifact.generation
    if generation and generation.tokenizer:
        members[_TOKENIZER] = generation.tokenizer.encode()
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    manifest = _Manifest(
        FORMAT,
        FORMAT_VERSION,
        VERSION,
        artifact.options,
        artifact.source,
        artifact.program.summary,
        packed.entries,
        sums,
        {name: program.summary for name, program in artifact.entries.items()},
        generation and replace(generation, tokenizer=None),
    )
    # Nothing is compressed: zlib's output differs between builds, and the bytes must not.
    with atomic_file(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in {_MANIFEST: _json(manifest, indent=1), **members}.items():
            archive.writestr(_member(name, len(content)), content)
        with archive.open(_member(_WEIGHTS, packed.size), "w") as weights:
            for chunk in packed.chunks():
                weights.write(chunk)


def _folder(entry: str) -> str:
    return f"entries/{entry}/"


def _recipes(program: Program) -> Graph | None:
    """How the kernels' weights follow from the graph's, so that each is stored only once."""
    if not isinstance(program.weights, Weights):
        return None
    leaves = {node.op for node in program.graph.nodes if node.is_constant}
    return Graph("", {}, {name: unfolded(node, leaves) for name, node in program.weights.nodes.items()})


def _member(name: str, size: int) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.create_system, member.external_attr, member.file_size = 3, 0o100644 << 16, size
    return member


@step("Reading the artifact")
def read_artifact(path: StrPath) -> Artifact:
    where = os.fspath(path)
    with open_file(path) as stream:
        if not is_artifact(path):
            raise Refusal("is not a Tilewright artifact", "Make one with `tilewright compile`.", where)
        try:
            with zipfile.ZipFile(stream) as archive:
                _require_small(archive.infolist(), where)
                return _read(archive, where)
        except (*DAMAGED_ARCHIVE, LookupError, TypeError, msgspec.MsgspecError) as error:
            raise Refusal(f"is damaged ({error})", "Copy it or compile it again.", where) from error


def is_artifact(path: StrPath) -> bool:
    """Whether a file is meant as an artifact, sound or not. The manifest is always the first member."""
    if not Path(path).is_file():
        return False
    with open_file(path) as stream:
        start = stream.read(256)
    return start.startswith(b"PK") and (FORMAT.encode() in start or Path(path).suffix == ".twx")


def _require_small(members: list[zipfile.ZipInfo], where: str) -> None:
    in_place = [m for m in members if (m.filename, m.compress_type) == (_WEIGHTS, zipfile.ZIP_STORED)]
    limits.require_small_archive([member for member in members if member not in in_place], where)
    limits.require_within(
        sum(m.file_size for m in in_place), limits.ARTIFACT_BYTES, "bytes of weights", where
    )


def _read(archive: zipfile.ZipFile, where: str) -> Artifact:
    raw = json.loads(archive.read(_MANIFEST))
    header = msgspec.convert(raw, _Header)
    if header.format != FORMAT:
        raise ValueError("its manifest is of another kind")
    if header.format_version > FORMAT_VERSION:
        what = f"has format version {header.format_version}, and this release reads up to {FORMAT_VERSION}"
        raise Refusal(what, f"Upgrade to Tilewright {header.written_by} or later.", where)
    members, index = _members(archive, raw, where)
    arrays = _tensors(archive, index.tensors, Path(where), header.format_version)
    contents = upgraded(_contents(raw, members, arrays), header.format_version)
    manifest = records.convert(contents.manifest, _Manifest)
    entries = {
        name: _program(_contents(raw, _under(_folder(name), members), _under(_folder(name), arrays)), summary)
        for name, summary in manifest.entries.items()
    }
    generation = manifest.generation
    if generation and _TOKENIZER in members:
        generation = replace(generation, tokenizer=members[_TOKENIZER].decode())
    reference = _graph(contents, _REFERENCE) if _REFERENCE in contents.graphs else None
    program = _program(contents, manifest.summary)
    return Artifact(manifest.options, manifest.source, program, reference, entries, generation)


def _program(contents: Contents, summary: Summary) -> Program:
    has_recipes = _RECIPES in contents.graphs
    return Program(
        graph=_graph(contents, _IR),
        sources=contents.sources,
        weights=Weights(_graph(contents, _RECIPES).outputs)
        if has_recipes
        else _under(f"{_PLAN}/", contents.arrays),
        plan=contents.plan,
        summary=summary,
    )


def _graph(contents: Contents, member: str) -> Graph:
    return serialize.decode(contents.graphs[member], _under(f"{member}/", contents.arrays))


def _members(
    archive: zipfile.ZipFile, manifest: dict[str, Any], where: str
) -> tuple[dict[str, bytes], _Index]:
    index = msgspec.convert(manifest, _Index)
    # Each tensor has a checksum of its own.
    members = {name: archive.read(name) for name in index.sha256 if name != _WEIGHTS}
    for name, content in members.items():
        require_relative(name, where)
        if hashlib.sha256(content).hexdigest() != index.sha256[name]:
            raise ValueError(f"{name} does not match its checksum")
    return members, index


def _contents(manifest: dict[str, Any], members: Mapping[str, bytes], arrays: dict[str, Any]) -> Contents:
    return Contents(
        manifest=manifest,
        plan=json.loads(members[_PLAN]),
        graphs={name: json.loads(members[name]) for name in (_IR, _REFERENCE, _RECIPES) if name in members},
        sources={name: content.decode() for name, content in _under(_SOURCES, members).items()},
        arrays=arrays,
    )


def _tensors(
    archive: zipfile.ZipFile, entries: Mapping[str, tensors.TensorEntry], path: Path, version: int
) -> dict[str, Any]:
    """A large artifact's are read in place, on demand, unless an upgrade may need to change them."""
    member = archive.getinfo(_WEIGHTS)
    is_in_place = version == FORMAT_VERSION and member.compress_type == zipfile.ZIP_STORED
    if member.file_size <= weight_file.MOST_BYTES_HELD or not is_in_place:
        return tensors.unpack(entries, io.BytesIO(archive.read(member)), None)
    with open_file(path) as stream:
        stream.seek(member.header_offset)
        stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
        return tensors.unpack(entries, stream, WeightFile(path))


def _json(value: object, indent: int | None = None) -> bytes:
    # The standard encoder keeps infinities, which masks and padding hold.
    return json.dumps(msgspec.to_builtins(value), indent=indent).encode()


def _under(prefix: str, items: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in items.items() if name.startswith(prefix)}

"""Describes a NEFF, the executable that AWS's compiler writes: a 1024-byte header, then a tar archive.

The archive is read as a stream and never unpacked. The instruction encoding is not public, so an engine's
program is given by its size.
"""

import gzip
import os
import struct
import tarfile
import uuid
import zlib
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Any, TypeVar, cast

import msgspec

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.files import StrPath

T = TypeVar("T")

_HEADER_BYTES = 1024
_HEADER = struct.Struct("<5Q128sI32s16s256sI64sQI")
_LARGEST_READ = 64 << 20
_ENGINES = {"pe": "tensor", "dve": "vector", "act": "scalar", "pool": "gpsimd", "sp": "sync"}
_CHIPS = {"sunda": "trn1", "cayman": "trn2", "mariana": "trn3"}


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Engine:
    name: str
    instruction_bytes: int
    dma_descriptors: int | None
    """None if the list is missing or too large to read."""


@dataclass(frozen=True)
class Core:
    name: str
    engines: tuple[Engine, ...]
    dma_queues: tuple[str, ...]
    constant_bytes: int


@dataclass(frozen=True)
class Neff:
    name: str
    uuid: str
    format_version: str
    compiler_version: str
    target: str
    """trn1, trn2 or trn3, or else the chip's code name as the file has it."""
    logical_nc_config: int
    feature_bits: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    cores: tuple[Core, ...]
    multiply_accumulates: int | None
    """None if unknown. The compiler does not look inside NKI kernels, and counts 0 for them."""
    file_bytes: int
    unpacked_bytes: int


def is_neff(path: StrPath) -> bool:
    """Whether the file starts as a NEFF does. The format has no magic number."""
    try:
        with open(path, "rb") as stream:
            return _is_header(stream.read(16))
    except OSError:
        return False


def read_neff(path: StrPath) -> Neff:
    try:
        with open(path, "rb") as stream:
            return _describe(stream)
    except (OSError, EOFError, ValueError, RecursionError, tarfile.TarError, zlib.error) as error:
        raise Refusal(
            f"is not a readable NEFF: {error}", "Copy or compile the file again.", os.fspath(path)
        ) from error


@dataclass
class _GraphNode:
    name: str = ""
    output_names: list[str] = field(default_factory=list)
    is_param: str = "0"


@dataclass
class _EntryTypes:
    shape: tuple[str, list[tuple[int, ...]]]
    dltype: tuple[str, list[str]]


@dataclass
class _Graph:
    """neff.json. Each result of each node is an entry; `node_row_ptr` holds a node's first."""

    nodes: list[_GraphNode]
    arg_nodes: list[int]
    heads: list[list[int]]
    node_row_ptr: list[int]
    attrs: _EntryTypes

    def port(self, node: int, result: int = 0, *_: int) -> Port:
        entry = self.node_row_ptr[node] + result
        names = self.nodes[node].output_names or [self.nodes[node].name]
        return Port(names[result], self.attrs.dltype[1][entry], self.attrs.shape[1][entry])


@dataclass
class _Subgraph:
    name: str
    definition: str


@dataclass
class _Subgraphs:
    graphs: list[_Subgraph]
    target: str = ""


@dataclass
class _Variable:
    type: str = ""
    size: int = 0


@dataclass
class _Definition:
    dma_queue: dict[str, Any] = field(default_factory=dict)
    var: dict[str, _Variable] = field(default_factory=dict)


@dataclass
class _Tool:
    tool_version: str = ""


@dataclass
class _Transfers:
    dma: list[msgspec.Raw] = field(default_factory=list)


class _Capped:
    """tarfile reads a long name or an extended header whole, at whatever size the archive claims."""

    def __init__(self, stream: IO[bytes] | gzip.GzipFile) -> None:
        self._stream = stream
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, count: int) -> bytes:
        if not 0 <= count <= _LARGEST_READ:
            raise ValueError(f"a record of its archive claims {count:,} bytes")
        return self._stream.read(count)


class _Archive:
    """The size of every member, and the text of the JSON ones as far as a budget allows."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.sizes: dict[str, int] = {}
        self._texts: dict[str, bytes] = {}
        packed = stream.read(2) == b"\x1f\x8b"
        stream.seek(_HEADER_BYTES)
        source = _Capped(gzip.GzipFile(fileobj=stream) if packed else stream)
        budget = 4 * _LARGEST_READ
        with tarfile.open(fileobj=cast(IO[bytes], source), mode="r:") as archive:
            for count, member in enumerate(archive, 1):
                if member.size < 0 or member.issparse():
                    raise ValueError(f"{member.name!r} has no plain size")
                limits.require_within(count, limits.ARCHIVE_MEMBERS, "archive members")
                limits.require_within(member.offset_data + member.size, limits.UNPACKED_BYTES, "bytes inside")
                name = str(PurePosixPath(member.name))
                self.sizes[name] = member.size
                if member.isfile() and name.endswith(".json") and member.size <= min(budget, _LARGEST_READ):
                    source.seek(member.offset_data)
                    self._texts[name] = source.read(member.size)
                    budget -= member.size

    def __contains__(self, name: str) -> bool:
        return name in self._texts

    def json(self, name: str, kind: type[T]) -> T:
        if name not in self:
            raise ValueError(f"{name!r} is missing or too large")
        try:
            return msgspec.json.decode(self._texts[name], type=kind)
        except msgspec.DecodeError as error:
            raise ValueError(f"{name!r}: {error}") from error


def _is_header(head: bytes) -> bool:
    return len(head) >= 16 and head[1:16] == bytes(7) + struct.pack("<Q", _HEADER_BYTES) and head[0] > 0


def _describe(stream: IO[bytes]) -> Neff:
    header = stream.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES or not _is_header(header):
        raise ValueError("it does not start with a NEFF header")
    _, _, payload, major, minor, _, _, _, identity, name, _, _, features, lnc = _HEADER.unpack_from(header)
    file_bytes = os.fstat(stream.fileno()).st_size
    if file_bytes < _HEADER_BYTES + payload:
        raise ValueError(f"it is cut short, at {file_bytes:,} of {_HEADER_BYTES + payload:,} bytes")
    archive = _Archive(stream)
    graph = archive.json("neff.json", _Graph)
    try:
        inputs = [graph.port(node) for node in graph.arg_nodes if graph.nodes[node].is_param != "1"]
        outputs = [graph.port(*head) for head in graph.heads]
    except (IndexError, TypeError) as error:
        raise ValueError("neff.json names a port that it does not describe") from error
    subgraphs = archive.json("kelf-0.json", _Subgraphs)
    limits.require_within(len(subgraphs.graphs), 256, "cores")
    statistics = archive.json("hlo_stats.json", dict[str, Any]) if "hlo_stats.json" in archive else {}
    operations = statistics.get("HloMacCount")
    return Neff(
        name=name.partition(b"\0")[0].decode(errors="replace"),
        uuid=str(uuid.UUID(bytes=identity)),
        format_version=f"{major}.{minor}",
        compiler_version=archive.json("info.json", _Tool).tool_version if "info.json" in archive else "",
        target=_CHIPS.get(subgraphs.target, subgraphs.target),
        logical_nc_config=max(lnc, 1),
        feature_bits=features,
        inputs=tuple(dict.fromkeys(inputs)),
        # Each physical core of a logical one lists the same outputs.
        outputs=tuple(dict.fromkeys(outputs)),
        cores=tuple(_core(archive, subgraph) for subgraph in subgraphs.graphs),
        multiply_accumulates=operations if isinstance(operations, int) and operations > 0 else None,
        file_bytes=file_bytes,
        unpacked_bytes=sum(archive.sizes.values()),
    )


def _core(archive: _Archive, subgraph: _Subgraph) -> Core:
    folder = PurePosixPath(subgraph.definition).parent
    definition = archive.json(subgraph.definition, _Definition)
    files = archive.json(subgraph.definition, dict[str, Any])
    engines = []
    for key, name in _ENGINES.items():
        program, listing = (str(folder / str(files.get(entry))) for entry in (f"{key}_instr", key))
        if program in archive.sizes:
            transfers = archive.json(listing, _Transfers).dma if listing in archive else None
            engines.append(
                Engine(name, archive.sizes[program], None if transfers is None else len(transfers))
            )
    constants = sum(variable.size for variable in definition.var.values() if variable.type == "file")
    return Core(subgraph.name, tuple(engines), tuple(definition.dma_queue), constants)

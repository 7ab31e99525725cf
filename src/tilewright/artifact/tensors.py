"""Named constants as one safetensors file, a tensor at a time. Equal ones are stored once."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO

import ml_dtypes
import msgspec
import numpy as np

from tilewright.errors import Refusal
from tilewright.ir import Array, Node, Shape, weight_file
from tilewright.ir.parameter import recipe_key, values_of
from tilewright.ir.weight_file import WeightFile

_SIZE_BYTES = 8


@dataclass(frozen=True)
class TensorEntry:
    """Where an array is, and what it is: safetensors holds BF16 and FP8 as unsigned integers."""

    key: str
    """Its stored type and a checksum of its bytes."""
    dtype: str
    shape: Shape


@dataclass(frozen=True)
class _Place:
    dtype: str
    shape: Shape
    data_offsets: tuple[int, int]


class Packed:
    """Each tensor is fetched twice, for its checksum and for writing, so that only one is ever held."""

    def __init__(self, tensors: Mapping[str, Array | Node]) -> None:
        self.entries: dict[str, TensorEntry] = {}
        known: dict[Hashable, TensorEntry] = {}
        stored: dict[str, tuple[Array | Node, np.dtype[np.generic], Shape]] = {}
        for name, tensor in tensors.items():
            recipe = recipe_key(tensor) if isinstance(tensor, Node) else id(tensor)
            if recipe not in known:
                array = _fetched(tensor)
                plain = _plain(array)
                known[recipe] = TensorEntry(_key(plain), array.dtype.name, array.shape)
                stored.setdefault(known[recipe].key, (tensor, plain.dtype, plain.shape))
            self.entries[name] = known[recipe]
        # The widest first keeps every tensor aligned.
        order = sorted(stored, key=lambda key: (-stored[key][1].itemsize, key))
        places, end = {}, 0
        for key in order:
            _, dtype, shape = stored[key]
            start, end = end, end + dtype.itemsize * int(np.prod(shape))
            places[key] = _Place(_type_code(dtype), shape, (start, end))
        header = msgspec.json.encode(places)
        header += b" " * (-len(header) % _SIZE_BYTES)
        self._head = len(header).to_bytes(_SIZE_BYTES, "little") + header
        self._tensors = [stored[key][0] for key in order]
        self.size = len(self._head) + end

    def chunks(self) -> Iterator[bytes | memoryview]:
        yield self._head
        yield from (_bytes(_plain(_fetched(tensor))) for tensor in self._tensors)


def unpack(
    entries: Mapping[str, TensorEntry], stream: IO[bytes], file: WeightFile | None
) -> dict[str, Array | Callable[[], Array]]:
    """`stream` is at the start of the tensors. With their `file`, large ones are left to be read later."""
    header = json.loads(stream.read(int.from_bytes(stream.read(_SIZE_BYTES), "little")))
    places, origin = msgspec.convert(header, dict[str, _Place]), stream.tell()
    held: dict[str, Array] = {}
    found: dict[TensorEntry, Array | Callable[[], Array]] = {}
    for entry in dict.fromkeys(entries.values()):
        start, end = places[entry.key].data_offsets
        if file and end - start >= weight_file.LEAST_PARAMETER_BYTES:
            found[entry] = partial(_read_later, file, origin + start, entry)
            continue
        if entry.key not in held:
            stream.seek(origin + start)
            held[entry.key] = np.frombuffer(stream.read(end - start), np.uint8)
            if not _matches(held[entry.key], entry):
                raise ValueError("a tensor does not match its checksum")
        found[entry] = held[entry.key].view(_numpy_type(entry)).reshape(entry.shape)
    return {name: found[entry] for name, entry in entries.items()}


def _read_later(file: WeightFile, offset: int, entry: TensorEntry) -> Array:
    array = file.read(offset, _numpy_type(entry), entry.shape)
    if not _matches(_plain(array), entry):
        raise Refusal("the artifact is damaged (a tensor does not match its checksum)", "Copy it again.")
    return array


def _fetched(tensor: Array | Node) -> Array:
    return values_of(tensor) if isinstance(tensor, Node) else tensor


def _plain(array: Array) -> Array:
    plain = np.ascontiguousarray(array)
    return plain if plain.dtype.isbuiltin == 1 else plain.view(f"u{plain.itemsize}")


def _bytes(plain: Array) -> memoryview:
    return plain.reshape(-1).view(np.uint8).data


def _checksum(plain: Array) -> str:
    return hashlib.sha256(_bytes(plain)).hexdigest()[:24]


def _key(plain: Array) -> str:
    return f"{plain.dtype.name}-{_checksum(plain)}"


def _matches(plain: Array, entry: TensorEntry) -> bool:
    return entry.key.rpartition("-")[2] == _checksum(plain)


def _numpy_type(entry: TensorEntry) -> np.dtype[np.generic]:
    return np.dtype(getattr(ml_dtypes, entry.dtype, entry.dtype))


def _type_code(dtype: np.dtype[np.generic]) -> str:
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"

"""Arrays that are read and written a block of rows at a time, so that memory stays flat."""

import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.lib import format as npy

from tilewright import limits
from tilewright.counting import ceil_div
from tilewright.errors import Refusal
from tilewright.files import DAMAGED_ARCHIVE, StrPath, atomic_file, writing
from tilewright.ir import Array, Shape

_LONGEST_MEMBER_NAME = 0xFFFF
"""ZIP keeps a name's length in 16 bits."""


@dataclass(frozen=True)
class StoredArray:
    """A row-major array in an open file."""

    stream: IO[bytes]
    offset: int
    shape: Shape
    dtype: np.dtype[Any]
    where: str

    def read(self, start: int, count: int) -> Array:
        """`count` elements from flat index `start`."""
        wanted = count * self.dtype.itemsize
        try:
            self.stream.seek(self.offset + start * self.dtype.itemsize)
            data = self.stream.read(wanted)
        except DAMAGED_ARCHIVE as error:
            raise damaged(error, self.where) from error
        if len(data) != wanted:
            raise damaged("it ends early", self.where)
        return np.frombuffer(data, self.dtype)


@dataclass(frozen=True)
class LazyArray:
    """An array whose rows a function fetches."""

    shape: Shape
    dtype: np.dtype[Any]
    fetch: Callable[[int, int], Array]
    """From a start and a stop along the first axis."""

    def read(self, start: int, count: int) -> Array:
        """`count` elements from flat index `start`."""
        width = max(math.prod(self.shape[1:]), 1)
        first, skipped = divmod(start, width)
        return self.fetch(first, ceil_div(start + count, width)).ravel()[skipped : skipped + count]


Data: TypeAlias = StoredArray | LazyArray | Array
Opener: TypeAlias = Callable[[], Data]
"""Opens an array. One that is never opened, such as unwanted labels, may hold anything."""


class Spool:
    """Gathers blocks of rows as one array, at the end of a temporary file."""

    def __init__(self, stream: IO[bytes], where: str) -> None:
        self._stream, self._where = stream, where
        self._offset = stream.seek(0, os.SEEK_END)
        self._first: Array | None = None
        self._rows = 0

    def append(self, block: Array) -> None:
        first = self._first = block[:0].copy() if self._first is None else self._first
        if block.shape[1:] != first.shape[1:]:
            what = f"has samples of shape {list(first.shape[1:])} and of shape {list(block.shape[1:])}"
            raise Refusal(what, "Pad or crop them to the model's shape.", self._where)
        stored = block.astype(first.dtype, copy=False)
        if stored is not block and not np.array_equal(stored, block, equal_nan=True):
            what = f"starts with {first.dtype} elements, and goes on with {block.dtype}"
            raise Refusal(what, "Give one type throughout.", self._where)
        with writing(tempfile.gettempdir(), "Make room for a copy of the data, or set TMPDIR."):
            self._stream.write(stored.tobytes())
            self._stream.flush()
        self._rows += len(block)

    def array(self, empty_row: Shape = ()) -> StoredArray:
        """`empty_row` is the shape of a row, in case none came."""
        first = np.empty((0, *empty_row)) if self._first is None else self._first
        shape = (self._rows, *first.shape[1:])
        return StoredArray(self._stream, self._offset, shape, first.dtype, self._where)


def as_array(values: object, where: str) -> Array:
    """An array of real numbers from anything like one."""
    if np.ma.is_masked(values):
        raise Refusal("has masked values", "Fill them in first.", where)
    if hasattr(values, "detach"):  # A PyTorch tensor; NumPy takes neither its gradient nor its BF16.
        tensor = values.detach().cpu()
        values = tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise Refusal(f"is not an array ({error})", "Give an array of numbers.", where) from error
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise Refusal(f"holds {array.dtype} elements, not real numbers", "Give an array of numbers.", where)
    return array


def flat_rows(data: Data, start: int, stop: int) -> Array:
    """Some rows, each flattened."""
    shape = stop - start, math.prod(data.shape[1:])
    if isinstance(data, np.ndarray):
        return data[start:stop].reshape(shape)
    return data.read(start * shape[1], math.prod(shape)).reshape(shape)


def in_memory(data: Data) -> Array:
    return data if isinstance(data, np.ndarray) else data.read(0, math.prod(data.shape)).reshape(data.shape)


def open_npy(stream: IO[bytes], size: int, where: str) -> Data:
    """The array in a stream of `size` bytes."""
    try:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, column_major, dtype = read_header(stream)
    except Exception as error:  # NumPy lets its tokenizer's and parser's own errors through.
        raise damaged(error, where) from error
    if dtype.kind not in "biuf":
        raise Refusal(f"holds {dtype} elements, not real numbers", "Save the data as float32.", where)
    count = math.prod(shape)
    if min(shape, default=0) < 0 or stream.tell() + count * dtype.itemsize > size:
        raise damaged("it ends early", where)
    if stream.tell() + count * dtype.itemsize < size:
        raise Refusal("has more data after its array", "Save all the rows as one array.", where)
    stored = StoredArray(stream, stream.tell(), shape, dtype, where)
    return stored.read(0, count).reshape(shape, order="F") if column_major else stored


def open_npz(stream: IO[bytes], where: str, stack: ExitStack) -> dict[str, Opener]:
    """The archive's arrays by name, which are none if it is some other zip file."""

    def open_member(member: zipfile.ZipInfo) -> Data:
        try:
            content = stack.enter_context(archive.open(member))
        except DAMAGED_ARCHIVE as error:
            raise damaged(error, where) from error
        return open_npy(content, member.file_size, f"{where}, {member.filename}")

    try:
        archive = stack.enter_context(zipfile.ZipFile(stream))
    except DAMAGED_ARCHIVE as error:
        raise damaged(error, where) from error
    members = archive.infolist()
    limits.require_small_archive(members, where)
    arrays = [member for member in members if member.filename.endswith(".npy")]
    return {member.filename.removesuffix(".npy"): partial(open_member, member) for member in arrays}


def write_npz(path: StrPath, shapes: Mapping[str, Shape], blocks: Iterable[Mapping[str, Array]]) -> None:
    """Write arrays of these shapes from consecutive blocks of their elements."""
    for name in shapes:
        if "\0" in name or len(f"{name}.npy".encode()) > _LONGEST_MEMBER_NAME:
            what = f"cannot hold the name of the output {name[:60]!r}, which is too long or has a NUL"
            raise Refusal(what, "Rename the output in the model, or call `run` from Python.", os.fspath(path))
    with atomic_file(path) as stream, ExitStack() as stack:
        spools = {name: stack.enter_context(tempfile.TemporaryFile()) for name in shapes}
        for block in blocks:
            for name, values in block.items():
                # The format has no way to name BF16 or FP8, and float32 holds them exactly.
                plain = values if values.dtype.isbuiltin == 1 else values.astype(np.float32)
                if not spools[name].tell():
                    header = {"descr": plain.dtype.str, "fortran_order": False, "shape": shapes[name]}
                    npy.write_array_header_1_0(spools[name], header)
                spools[name].write(plain.tobytes())
        with zipfile.ZipFile(stream, "w") as archive:
            for name, spool in spools.items():
                spool.seek(0)
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    shutil.copyfileobj(spool, member)


def damaged(cause: object, where: str) -> Refusal:
    return Refusal(f"is damaged ({cause})", "Save or copy it again.", where)

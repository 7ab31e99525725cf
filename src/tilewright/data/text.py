"""The lines of a text file, which may be compressed."""

import bz2
import gzip
import io
import itertools
import lzma
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import webencodings

from tilewright.data.arrays import damaged
from tilewright.errors import Refusal
from tilewright.files import DAMAGED_ARCHIVE

KNOWN_FORMATS = "Give a .npy, .npz, .pb, HDF5, Parquet or CSV file."

_CHUNK_BYTES = 1 << 20
_LONGEST_LINE = 1 << 26


class Text:
    """Gives its lines one by one, or many at a time in blocks."""

    def __init__(self, stream: IO[bytes], where: str) -> None:
        self._blocks = (block.replace("\N{MINUS SIGN}", "-") for block in _blocks(stream, where))
        self.waiting: deque[str] = deque()
        """The lines that are left of the blocks that were split. They come before the next block."""
        self.line = 0
        """How many have been taken."""

    def __iter__(self) -> Iterator[str]:
        while self.waiting or self.peek(1):
            self.line += 1
            yield self.waiting.popleft()

    def peek(self, count: int) -> list[str]:
        while len(self.waiting) < count and (block := next(self._blocks, None)) is not None:
            self.split(block)
        return list(itertools.islice(self.waiting, count))

    def blocks(self) -> Iterator[str]:
        """The rest of the text. Each block is the caller's to count in `line`, or to hand back to `split`."""
        first = "".join(self.waiting)
        self.waiting.clear()
        return itertools.chain([first], self._blocks)

    def split(self, block: str) -> None:
        self.waiting.extend(io.StringIO(block, newline=""))


def _blocks(stream: IO[bytes], where: str) -> Iterator[str]:
    """Each holds whole lines."""
    rest = ""
    with ExitStack() as stack:
        try:
            content = _decompressed(stream, where, stack)
            for text in webencodings.iter_decode(iter(partial(content.read, _CHUNK_BYTES), b""), "utf-8")[0]:
                if "\0" in text or len(rest) > _LONGEST_LINE:
                    raise Refusal("is not a data file that we know", KNOWN_FORMATS, where)
                text = rest + text
                # A carriage return at the very end may be half of a line ending.
                end = (text.rfind("\n") + 1) or (text.rfind("\r", 0, -1) + 1)
                yield text[:end]
                rest = text[end:]
        except (*DAMAGED_ARCHIVE, lzma.LZMAError) as error:
            raise damaged(error, where) from error
    yield rest


def _decompressed(stream: IO[bytes], where: str, stack: ExitStack) -> Any:
    magic = stream.read(4)
    stream.seek(0)
    for start, module in ((b"\x1f\x8b", gzip), (b"BZh", bz2), (b"\xfd7zX", lzma)):
        if magic.startswith(start):
            return stack.enter_context(module.open(stream))
    if magic == b"\x28\xb5\x2f\xfd":
        import pyarrow

        return stack.enter_context(pyarrow.CompressedInputStream(stream, "zstd"))
    if magic != b"PK\x03\x04":
        return stream
    archive = stack.enter_context(zipfile.ZipFile(stream))
    # macOS adds a folder of its own to every archive.
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
    if len(names) != 1:
        raise Refusal(f"is an archive of {len(names)} files", "Unpack it, and give one of them.", where)
    return stack.enter_context(archive.open(names[0]))

"""The lines of a text file, which may be compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import webencodings

from tilewright.data.arrays import damaged
from tilewright.errors import Refusal
from tilewright.extras import import_extra
from tilewright.files import DAMAGED_ARCHIVE

KNOWN_FORMATS = "Give a .npy, .npz, .pb, HDF5, Parquet or CSV file."

_CHUNK_BYTES = 1 << 20
_LONGEST_LINE = 1 << 26


def text_lines(stream: IO[bytes], where: str) -> Iterator[str]:
    rest = ""
    with ExitStack() as stack:
        try:
            content = _decompressed(stream, where, stack)
            for text in webencodings.iter_decode(iter(partial(content.read, _CHUNK_BYTES), b""), "utf-8")[0]:
                if "\0" in text or len(rest) > _LONGEST_LINE:
                    raise Refusal("is not a data file that we know", KNOWN_FORMATS, where)
                *lines, rest = io.StringIO(rest + text, newline="")
                yield from lines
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
        arrow = import_extra("pyarrow", extra="parquet", purpose="Zstandard files")
        return stack.enter_context(arrow.CompressedInputStream(stream, "zstd"))
    if magic != b"PK\x03\x04":
        return stream
    archive = stack.enter_context(zipfile.ZipFile(stream))
    # macOS adds a folder of its own to every archive.
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
    if len(names) != 1:
        raise Refusal(f"is an archive of {len(names)} files", "Unpack it, and give one of them.", where)
    return stack.enter_context(archive.open(names[0]))

"""Reads the members of a model that is a zip archive, within the limits and without unpacking it."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.files import DAMAGED_ARCHIVE


class Members:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = archive.namelist()
        limits.require_within(len(self.names), limits.ARCHIVE_MEMBERS, "archive members")
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.require_within(unpacked, limits.MODEL_BYTES, "bytes when unpacked")

    def read(self, name: str) -> bytes:
        try:
            with self._archive.open(name) as stream:
                # Asking for no more than the stated size keeps a lying header from filling the memory.
                return stream.read(self._archive.getinfo(name).file_size + 1)
        except KeyError:
            raise Refusal(f"has no member {name!r}", "Save the model again.") from None
        except DAMAGED_ARCHIVE as error:
            raise _damaged(error) from error


@contextmanager
def open_members(path: Path) -> Iterator[Members]:
    try:
        archive = zipfile.ZipFile(path)
    except DAMAGED_ARCHIVE as error:
        raise _damaged(error) from error
    with archive:
        # With its end cut off, an archive can pass for another one that it holds.
        if min((member.header_offset for member in archive.infolist()), default=0):
            raise _damaged(ValueError("its directory is missing"))
        yield Members(archive)


def member_names(path: Path, head: bytes) -> list[str]:
    """What the file holds if it starts as a zip archive, and otherwise nothing."""
    if not head.startswith(b"PK\x03\x04"):
        return []
    with open_members(path) as members:
        return members.names


def _damaged(error: Exception) -> Refusal:
    return Refusal(f"is a damaged or truncated zip archive ({error})", "Save or copy the model again.")

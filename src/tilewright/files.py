"""Opening users' files, and writing ours so that each appears whole or not at all and nothing is lost."""

import glob
import os
import secrets
import shutil
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import BinaryIO
from zipfile import BadZipFile

from tilewright.errors import Refusal, near_miss

StrPath = str | os.PathLike[str]
Content = bytes | str | Iterator[bytes]
"""Of a file. What is too large to hold comes in parts."""

DAMAGED_ARCHIVE = (BadZipFile, EOFError, OSError, RuntimeError, ValueError, struct.error, zlib.error)
"""What the zipfile module raises on bad bytes."""

_SCRATCH_STEM_CHARACTERS = 48
"""At four bytes each, these and the rest of a scratch name fit the usual limit of 255 bytes."""
_OPEN_FILES = Path("/proc/self/fd")


def open_file(path: StrPath) -> BinaryIO:
    """Open a user's file for reading, or say why it cannot be used."""
    file, where = Path(path), os.fspath(path)
    try:
        if not file.exists():
            neighbours = [item.name for item in file.parent.iterdir()] if file.parent.is_dir() else []
            raise Refusal("no such file", near_miss(file.name, neighbours) or "Check the path.", where)
        if not file.is_file():
            raise Refusal("is not a regular file", "Name a file.", where)
        if not file.stat().st_size:
            raise Refusal("is empty", "Save or copy it again.", where)
        return file.open("rb")
    except OSError as error:
        raise Refusal(f"cannot be read: {error.strerror}", "Check its permissions.", where) from error


def file_to_write(path: StrPath) -> Path:
    """`Path` would drop the final slash or dot by which a name means a folder."""
    text = os.fspath(path)
    if os.path.basename(text) in ("", os.curdir, os.pardir):
        raise Refusal("names a folder", "Name a file to write.", text)
    return Path(text)


def _scratch_in(folder: Path, target: Path) -> Path:
    """A new name for unfinished work on `target`. What killed processes left of such work is removed."""
    stem = f".{target.name[:_SCRATCH_STEM_CHARACTERS]}."
    for leftover in folder.glob(f"{glob.escape(stem)}{'[0-9a-f]' * 12}.part"):
        with suppress(OSError), _locking(leftover) as is_abandoned:
            if is_abandoned:
                (shutil.rmtree if leftover.is_dir() else os.unlink)(leftover)
    return folder / f"{stem}{secrets.token_hex(6)}.part"


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _locking(path: Path) -> Iterator[bool]:
    """Whether we got the lock that marks work as under way. Without locks, no leftover is ever removed."""
    is_ours = False
    with ExitStack() as stack:
        with suppress(OSError, ImportError):
            import fcntl

            fcntl.flock(stack.enter_context(_opened(path)), fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours


def _nameless_file(folder: Path) -> BinaryIO | None:
    """A file that vanishes with the process, however that ends, until it is linked. Linux has these."""
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


@contextmanager
def writing(
    path: StrPath, fix: str = "Check the folder, its permissions and the free space."
) -> Iterator[None]:
    """Turn a failure of the file system into a refusal that names `path`."""
    try:
        yield
    except OSError as error:
        raise Refusal(f"cannot be written: {error.strerror or error}", fix, os.fspath(path)) from error


@contextmanager
def atomic_file(path: StrPath) -> Iterator[BinaryIO]:
    """A stream whose bytes replace `path` only if the block finishes."""
    target = Path(os.path.realpath(file_to_write(path)))
    with writing(path):
        if target.exists() and not target.is_file():
            raise Refusal("is not a regular file", "Name a file to write.", os.fspath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch, nameless = _scratch_in(target.parent, target), _nameless_file(target.parent)
        with ExitStack() as stack:
            stack.callback(scratch.unlink, missing_ok=True)
            with nameless or scratch.open("xb") as stream:
                if not nameless:
                    stack.enter_context(_locking(scratch))
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
                if nameless:
                    with _opened(_OPEN_FILES) as open_files:
                        os.link(str(stream.fileno()), scratch, src_dir_fd=open_files)
                    stack.enter_context(_locking(scratch))
            scratch.replace(target)


def write_file(path: StrPath, content: bytes | str) -> None:
    with atomic_file(path) as stream:
        stream.write(_encoded(content))


def require_relative(name: str, where: str = "") -> None:
    """Refuse a path that came from a file and would leave whatever folder it is joined to."""
    path = PureWindowsPath(name)  # It knows both kinds of separator, and drives.
    if not path.parts or path.anchor or ".." in path.parts or "\0" in name:
        raise Refusal(f"the path {name!r} leaves its folder", "Use a plain relative path.", where)


def inside(folder: Path, name: str) -> Path:
    """`folder / name`, unless the name or a link on the way leaves the folder."""
    require_relative(name)
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise Refusal(f"the path {name!r} leaves its folder", "Put the file itself there, not a link.")
    return folder / name


def fill_folder(folder: Path, files: Mapping[str, Content]) -> None:
    """Write `files` below a folder that we own."""
    for name, content in files.items():
        path = inside(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as stream:
            stream.writelines([_encoded(content)] if isinstance(content, bytes | str) else content)


def write_folder(path: StrPath, files: Mapping[str, Content], *, overwrite: bool = False) -> None:
    """Write all the files or none. With `overwrite`, replace them in an occupied folder; the rest stays."""
    target = Path(os.path.realpath(path))
    with writing(path):
        exists = target.exists()
        if exists and not target.is_dir():
            raise Refusal("is a file, not a folder", "Name a new or empty folder.", os.fspath(path))
        # Renaming over a folder would pull it from under a shell that stands in it.
        scratch = _scratch_in(target if exists else target.parent, target)
        if exists and any(target.iterdir()) and not overwrite:
            fix = "Name a new or empty folder, or pass --force to overwrite."
            raise Refusal("is not empty", fix, os.fspath(path))
        scratch.mkdir(parents=True)
        try:
            with _locking(scratch):
                (scratch / "new").mkdir()
                fill_folder(scratch / "new", files)
                if exists:
                    _move_into(target, scratch, files)
                else:
                    (scratch / "new").rename(target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _move_into(target: Path, scratch: Path, names: Iterable[str]) -> None:
    """Move the files from `scratch/new`. If one cannot be moved, put back all that was there."""
    with ExitStack() as undo:
        for number, name in enumerate(names):
            destination = inside(target, name).resolve()
            for folder in reversed(destination.parents):
                if not folder.is_dir():
                    folder.mkdir()
                    undo.callback(folder.rmdir)
            if destination.is_file():
                undo.callback(destination.rename(scratch / str(number)).replace, destination)
            elif destination.exists():
                raise Refusal("is not a regular file", "Move it, or name another folder.", str(destination))
            undo.callback((scratch / "new" / name).rename(destination).unlink)
        undo.pop_all()


def _encoded(content: bytes | str) -> bytes:
    """Text may quote a file's name, whose bytes need not be UTF-8."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content

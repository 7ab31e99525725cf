"""A bounded cache of folders, keyed by content and safe for several processes at once.

An entry is built under a lock in a scratch folder and renamed into place with a list of checksums, so
a kill leaves no entry and a damaged entry is built again.
"""

import atexit
import functools
import hashlib
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from tilewright.errors import Refusal
from tilewright.files import writing
from tilewright.progress import step

_log = logging.getLogger(__name__)

DEFAULT_LIMIT_MB = 4096
_SUBFOLDER = Path("tilewright", "entries")
_CHECKSUMS = ".checksums.json"
_SCRATCH = ".part"
_LOCK = ".lock"
_GATE_POLL_SECONDS = 0.001
_BUILD_POLL_SECONDS = 0.05
# Another process may be about to open an entry that it has just been handed.
_IN_USE_SECONDS = 600


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path
    size: int
    last_used: float


def root() -> Path:
    """Our own folder. It is a subfolder of the chosen one, so clearing it never touches the user's files."""
    if chosen := os.environ.get("TILEWRIGHT_CACHE"):
        return Path(chosen).absolute() / _SUBFOLDER
    return _default_root(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


@functools.cache
def _default_root(caches: str) -> Path:
    """Nobody asked for a cache, so where none can be kept, one that ends with the process will do."""
    folder = Path(caches).absolute() / _SUBFOLDER
    with suppress(OSError):
        # `expanduser` leaves the tilde if the user has no home.
        if not caches.startswith("~"):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    _log.warning(
        "%s cannot be written, so nothing is cached for later runs. Set TILEWRIGHT_CACHE to another folder.",
        caches,
    )
    temporary = tempfile.mkdtemp(prefix="tilewright-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)


def limit_bytes() -> int:
    text = os.environ.get("TILEWRIGHT_CACHE_MB", str(DEFAULT_LIMIT_MB))
    if not text.isdecimal():
        raise Refusal(f"TILEWRIGHT_CACHE_MB is {text!r}", "Set it to a whole number of megabytes.")
    return int(text) << 20


def content_key(parts: Iterable[bytes | str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()[:32]


def fetch(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """The folder for `key`. If it is missing or damaged, `build` fills a scratch folder that becomes it."""
    folder = root() / kind / key
    with writing(
        folder.parent, "Check the free space, or set TILEWRIGHT_CACHE to a folder that can be written."
    ):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _turn_at(folder):
            if _is_whole(folder):
                os.utime(folder)
                return folder
            _remove(folder)
            scratch = folder.with_suffix(_SCRATCH)
            scratch.mkdir()
            try:
                build(scratch)
                (scratch / _CHECKSUMS).write_text(json.dumps(_checksums(scratch)))
                scratch.rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    _evict()
    return folder


def entries() -> list[Entry]:
    """Every entry, the least recently used first. What a killed build left counts too."""
    found = []
    for folder in root().glob("*/*/"):
        try:
            size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            found.append(Entry(folder.parent.name, folder, size, folder.stat().st_mtime))
        except OSError:  # Another process has just removed it.
            continue
    return sorted(found, key=lambda entry: entry.last_used)


def clear() -> int:
    """Remove every entry that is not being built, and return the bytes freed."""
    _remove_abandoned_locks()
    return sum(entry.size for entry in entries() if _try_remove(entry.path))


def _evict() -> None:
    _remove_abandoned_locks()
    found = entries()
    excess = sum(entry.size for entry in found) - limit_bytes()
    for entry in found:
        if excess <= 0 or time.time() - entry.last_used < _IN_USE_SECONDS:
            return
        if _try_remove(entry.path):
            excess -= entry.size


def _gate() -> AbstractContextManager[object]:
    """Held while an entry's lock is taken or deleted, so that nobody locks a file that has lost its name."""
    return FileLock(root() / "gate.lock").acquire(poll_interval=_GATE_POLL_SECONDS)


def _try_lock(folder: Path) -> BaseFileLock | None:
    lock = FileLock(folder.with_suffix(_LOCK), timeout=0)
    with _gate():
        try:
            lock.acquire()
        except Timeout:
            return None
    return lock


def _unlock(lock: BaseFileLock) -> None:
    with _gate():
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


@contextmanager
def _turn_at(folder: Path) -> Iterator[None]:
    if not (lock := _try_lock(folder)):
        with step("Waiting for another process that builds the same"):
            while not (lock := _try_lock(folder)):
                time.sleep(_BUILD_POLL_SECONDS)
    try:
        yield
    finally:
        _unlock(lock)


def _try_remove(folder: Path) -> bool:
    if not (lock := _try_lock(folder)):
        return False
    try:
        _remove(folder)
    finally:
        _unlock(lock)
    return True


def _remove_abandoned_locks() -> None:
    """A killed process leaves its lock's file behind."""
    for path in root().glob(f"*/*{_LOCK}"):
        if lock := _try_lock(path):
            _unlock(lock)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(folder.with_suffix(_SCRATCH), ignore_errors=True)


def _checksums(folder: Path) -> dict[str, str]:
    sums = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != _CHECKSUMS and "__pycache__" not in path.parts:
            with path.open("rb") as stream:
                sums[path.relative_to(folder).as_posix()] = hashlib.file_digest(stream, "sha256").hexdigest()
    return sums


def _is_whole(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / _CHECKSUMS).read_text()) == _checksums(folder))
    except (OSError, ValueError):
        return False

"""Makes a family from a kernel's history in a git repository."""

import keyword
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from tilewright.bench.dataset.documents import FORMAT_VERSION, to_yaml
from tilewright.bench.dataset.families import FAMILY_FILE, MANIFEST_FILE, load_family
from tilewright.errors import Refusal
from tilewright.files import fill_folder, inside, open_file, write_folder
from tilewright.hardware.neuron import device

_PLAIN_FILE_MODES = (b"100644", b"100755")


@dataclass(frozen=True, kw_only=True)
class NewFamily:
    name: str
    """As `domain/family`."""
    repository: Path
    revisions: Sequence[str]
    kernel_file: str
    entry: str
    package: str | None
    """A folder of the repository that the kernel imports from, which goes into deps/."""
    inputs: Path
    reference: Path
    shapes: Mapping[str, Mapping[str, int]]
    target: str
    launch_grid: int
    rtol: float
    atol: float
    licence: str


def add_family(dataset: Path, new: NewFamily) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", new.name):
        raise Refusal("is not a family's name", "Write it as domain/family.", new.name)
    folder = inside(dataset, new.name)
    if folder.exists():
        raise Refusal("exists already", "Choose another name.", str(folder))
    spec = {
        "format": FORMAT_VERSION,
        "description": f"{new.entry} in {new.kernel_file}",
        "target": device(new.target).name,
        "seed": 0,
        "shapes": {name: dict(sizes) for name, sizes in new.shapes.items()},
        "tolerance": {"rtol": new.rtol, "atol": new.atol},
    }
    files: dict[str, bytes | str] = {FAMILY_FILE: to_yaml(spec)}
    for name, path in (("inputs.py", new.inputs), ("reference.py", new.reference)):
        with open_file(path) as stream:
            files[name] = stream.read()
    parent = None
    for number, revision in enumerate(new.revisions, start=1):
        name = f"v{number}_{re.sub(r'[^A-Za-z0-9.-]+', '_', revision)[:24]}"
        files |= {f"{name}/{path}": content for path, content in _version(new, revision, parent).items()}
        parent = name
    with TemporaryDirectory() as scratch:
        fill_folder(Path(scratch), files)
        load_family(scratch)
    write_folder(folder, files)
    return folder


def _version(new: NewFamily, revision: str, parent: str | None) -> dict[str, bytes | str]:
    commit = _git(new, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    subject = (
        _git(new, "log", "-1", "--format=%s", commit, "--", new.kernel_file).decode(errors="replace").strip()
    )
    manifest = {
        "format": FORMAT_VERSION,
        "kind": "nki",
        "parent": parent,
        "change": subject or "(no message)",
        "outcome": "kept" if parent else "baseline",
        "launch_grid": new.launch_grid,
        "entry": new.entry,
        "provenance": {
            "source": new.kernel_file,
            "origin": new.repository.resolve().name,
            "commit": commit,
            "licence": new.licence,
        },
        "port": {"status": "unchanged", "notes": f"As at {revision}."},
    }
    kernel = _git(new, "cat-file", "blob", f"{commit}:{new.kernel_file}")
    files: dict[str, bytes | str] = {MANIFEST_FILE: to_yaml(manifest), "kernel.py": kernel}
    if new.package is None:
        return files
    package, path = PurePosixPath(new.package), PurePosixPath(new.kernel_file)
    for line in _git(new, "ls-tree", "-r", "-z", "--full-tree", commit, "--", str(package)).split(b"\0")[:-1]:
        (mode, _, blob), name = line.partition(b"\t")[0].split(), line.partition(b"\t")[2].decode()
        if mode in _PLAIN_FILE_MODES and name.endswith(".py"):
            content = _git(new, "cat-file", "blob", blob.decode())
            files[f"deps/{PurePosixPath(name).relative_to(package.parent)}"] = content
    if path.is_relative_to(package):
        # Its relative imports work only from inside the package.
        words = [*path.relative_to(package.parent).with_suffix("").parts, new.entry]
        if not all(word.isidentifier() and not keyword.iskeyword(word) for word in words):
            raise Refusal(
                "cannot be imported by that path and name", "Check --package and --entry.", new.kernel_file
            )
        files["kernel.py"] = f"from {'.'.join(words[:-1])} import {new.entry}  # noqa: F401\n"
    return files


def _git(new: NewFamily, *arguments: str) -> bytes:
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", *arguments], cwd=new.repository, capture_output=True
        )
    except OSError as error:
        raise Refusal(
            f"git cannot run there ({error.strerror})", "Check the path.", str(new.repository)
        ) from error
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()
        raise Refusal(
            f"git {arguments[0]} of {arguments[-1]!r} failed: {complaint}", where=str(new.repository)
        )
    return done.stdout

"""Loads a dataset. Nothing in it is executed."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.bench.dataset.documents import read_document
from tilewright.bench.dataset.notes import Notes, read_notes
from tilewright.bench.dataset.results import Result, Timing, read_result
from tilewright.cache import content_key
from tilewright.errors import Problems, Refusal, suggest
from tilewright.files import StrPath, inside
from tilewright.hardware.neuron import device
from tilewright.hardware.profile import Source
from tilewright.options import TARGETS
from tilewright.progress import step

FAMILY_FILE, MANIFEST_FILE, RESULTS_FOLDER = "family.yaml", "manifest.yaml", "results"

_FILES_OF_KIND = {"nki": ("kernel.py",), "adf": ("project", "ports.py"), "generated": ("../model.py",)}
_FAMILY_OF_KIND = {"nki": "neuron", "adf": "aie"}
# Rewording a description changes no result.
_FAMILY_FIELDS_THAT_MATTER = ("target", "seed", "ranks", "tolerance")
_MANIFEST_FIELDS_THAT_MATTER = ("kind", "launch_grid", "entry", "recipe")


@dataclass(frozen=True, eq=False)
class Family:
    """One computation, with its inputs, reference and tolerances. Any two versions are a valid pair."""

    path: Path
    spec: Mapping[str, Any] = field(repr=False)
    """The content of family.yaml."""
    versions: dict[str, "Version"] = field(default_factory=dict, repr=False)

    @property
    def domain(self) -> str:
        return self.path.absolute().parent.name

    @property
    def id(self) -> str:
        return f"{self.domain}/{self.path.absolute().name}"

    @property
    def target(self) -> str:
        return str(self.spec["target"])

    @property
    def shapes(self) -> Mapping[str, Mapping[str, int]]:
        return dict(self.spec["shapes"])


@dataclass(frozen=True, eq=False)
class Version:
    family: Family = field(repr=False)
    path: Path
    manifest: Mapping[str, Any] = field(repr=False)
    """The content of manifest.yaml."""
    results_root: Path | None = field(default=None, repr=False)
    """A result set kept apart from the dataset, or None for the dataset's own."""

    @property
    def id(self) -> str:
        return f"{self.family.id}/{self.path.name}"

    @property
    def is_generated(self) -> bool:
        return bool(self.manifest["kind"] == "generated")

    def time_us(self, shape: str, source: Source = "model") -> float:
        timing = self.timing(shape, source)
        if timing is None:
            raise Refusal(
                f"has no {source} time at the shape {shape!r}", "Run `tilewright bench run`.", self.id
            )
        return timing.total_time_us

    def timing(self, shape: str, source: Source = "model") -> Timing | None:
        result = self.result(shape, source)
        return result.timing if result else None

    def result(self, shape: str, source: Source = "model") -> Result | None:
        """None if there is none, or if the files have changed since it was made."""
        result = read_result(self.result_folder(shape, source))
        return result if result and result.content_hash == self.content_hash(shape) else None

    def profile(self, shape: str, source: Source = "model") -> dict[str, Any] | None:
        """The profiler's summary that the timing came from."""
        path = self.result_folder(shape, source) / "profile.json"
        return dict(json.loads(path.read_bytes())) if self.timing(shape, source) and path.is_file() else None

    def notes(self, shape: str) -> Notes:
        """The modelled time of each source line, and advice. Only a written NKI kernel has these."""
        return read_notes(self.result_folder(shape, "model")) if self.timing(shape) else Notes()

    def result_folder(self, shape: str, source: Source) -> Path:
        if shape not in self.family.shapes:
            raise Refusal(f"has no shape {shape!r}", suggest(shape, self.family.shapes), self.family.id)
        if self.results_root is None:
            return inside(self.path, f"{RESULTS_FOLDER}/{shape}/{source}")
        return inside(self.results_root, f"{self.id}/{RESULTS_FOLDER}/{shape}/{source}")

    @cached_property
    def files(self) -> dict[str, bytes]:
        """All that a run needs: the family's Python files, and this version's own under `version/`."""
        shared = {path.name: path for path in sorted(self.family.path.glob("*.py"))}
        own = {f"version/{path.relative_to(self.path).as_posix()}": path for path in own_files(self.path)}
        folder = self.family.path
        return {
            name: inside(folder, path.relative_to(folder).as_posix()).read_bytes()
            for name, path in (shared | own).items()
        }

    @property
    def sources(self) -> dict[str, bytes]:
        """This version's own files, by their paths in its folder."""
        return {name.partition("/")[2]: content for name, content in self.files.items() if "/" in name}

    def content_hash(self, shape: str) -> str:
        settings: list[object] = [self.family.shapes[shape]]
        settings += [self.family.spec.get(key) for key in _FAMILY_FIELDS_THAT_MATTER]
        settings += [self.manifest.get(key) for key in _MANIFEST_FIELDS_THAT_MATTER]
        texts = (name.encode() + b"\0" + data.replace(b"\r\n", b"\n") for name, data in self.files.items())
        return content_key([json.dumps(settings, sort_keys=True), *texts])


@step("Reading the dataset")
def load_dataset(root: StrPath = "dataset", *, results: StrPath | None = None) -> list[Family]:
    """Every family under `root`. With `results`, timings come from that result set and not the dataset's."""
    folders = sorted(path for path in Path(root).glob("*/*/") if _is_entry(path, Path(root)))
    if not any((folder / FAMILY_FILE).exists() for folder in folders):
        raise Refusal(f"holds no <domain>/<family>/{FAMILY_FILE}", "Name a dataset's folder.", str(root))
    problems = Problems()
    families = []
    for folder in folders:
        with problems.collect(str(folder)):
            inside(Path(root), folder.relative_to(root).as_posix())
            families.append(load_family(folder, results=results))
    problems.refuse_if_any()
    return families


def load_family(path: StrPath, *, results: StrPath | None = None) -> Family:
    folder = Path(path)
    family = Family(folder, read_document(folder / FAMILY_FILE, "family"))
    problems = Problems()
    for name in ("inputs.py", "reference.py"):
        if not (folder / name).is_file():
            problems.add("is missing", "Every family needs one.", str(folder / name))
    version_folders = sorted(item for item in folder.glob("*/") if _is_entry(item, folder))
    for item in version_folders:
        with problems.collect(str(item)):
            manifest = read_document(inside(folder, item.name) / MANIFEST_FILE, "manifest")
            version = Version(family, item, manifest, None if results is None else Path(results))
            _check_version(version, [other.name for other in version_folders], problems)
            family.versions[item.name] = version
    problems.refuse_if_any()
    return family


def iter_pairs(
    families: Family | Iterable[Family], *, source: Source = "model"
) -> Iterator[tuple[Version, Version, str]]:
    """Each two versions of a family with a shape at which both passed and were timed the same way."""
    for family in [families] if isinstance(families, Family) else families:
        for shape in family.shapes:
            timed = [(v, timing) for v in family.versions.values() if (timing := v.timing(shape, source))]
            for (a, first), (b, second) in itertools.combinations(timed, 2):
                if first.pairs_with(second):
                    yield a, b, shape


def own_files(version_folder: Path) -> list[Path]:
    """A version's sources: neither its manifest nor its results."""
    found = (path.relative_to(version_folder) for path in sorted(version_folder.rglob("*")) if path.is_file())
    kept = (path for path in found if path.parts[0] not in (RESULTS_FOLDER, MANIFEST_FILE))
    return [version_folder / path for path in kept if _is_entry(version_folder / path, version_folder)]


def _is_entry(path: Path, root: Path) -> bool:
    return not any(part.startswith(".") or part == "__pycache__" for part in path.relative_to(root).parts)


def _check_version(version: Version, siblings: list[str], problems: Problems) -> None:
    manifest, where = version.manifest, f"{version.path / MANIFEST_FILE}, field"
    kind, parent, target = manifest["kind"], manifest["parent"], version.family.target
    others = [name for name in siblings if name != version.path.name]
    if parent is not None and parent not in others:
        problems.add(f"there is no other version {parent!r}", suggest(parent, others), f"{where} parent")
    if _FAMILY_OF_KIND.get(kind, TARGETS[target]) != TARGETS[target]:
        problems.add(
            f"an {kind} version cannot run on {target}", "Move it to another family.", f"{where} kind"
        )
    if manifest["launch_grid"] > 1 and (TARGETS[target] == "aie" or device(target).max_lnc == 1):
        problems.add(f"must be 1 on {target}", "", f"{where} launch_grid")
    for name in _FILES_OF_KIND[kind]:
        if not (version.path / name).exists():
            problems.add(f"a version of kind {kind} needs {name}", "Add it.", f"{where} kind")

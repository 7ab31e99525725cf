"""Checks that a dataset is fit to share, and writes the files that describe and pin it."""

import csv
import hashlib
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilewright.bench.dataset.documents import read_document
from tilewright.bench.dataset.families import (
    MANIFEST_FILE,
    RESULTS_FOLDER,
    Family,
    Version,
    iter_pairs,
    load_dataset,
)
from tilewright.bench.dataset.history import mean_ratio, standings
from tilewright.bench.dataset.results import RESULT_FILE, Result
from tilewright.errors import Problem, Problems
from tilewright.files import write_file
from tilewright.hardware.profile import Source
from tilewright.progress import step

CONTENTS_FILE = "CONTENTS.sha256"

_SOURCES: tuple[Source, ...] = ("model", "vendor-simulator", "hardware")
_SCHEMA_OF_FILE = {RESULT_FILE: "result", "timing.json": "timing"}
# Two or more names from the root, a home folder or a drive; not division, a URL or a relative path.
_ABSOLUTE_PATH = re.compile(
    r"""(?<![^\s"'=(\[:,])(?:~?/|[A-Za-z]:\\+)"""
    r"(?:[A-Za-z_.][\w.@+-]*(?:/|\\+))+(?=[\w.])"
)
_COLUMNS = (
    "family", "version", "kind", "outcome", "shape", "source", "status", "simulator_parity",
    "hardware_parity", "total_time_us", "noise_pct", "warm_est_us", "target", "host", "toolchain",
)  # fmt: skip


@step("Validating")
def problems_in(root: Path, *, frozen: bool = False) -> list[Problem]:
    """Everything that is wrong with a dataset that loads. With `frozen`, any change since `freeze` too."""
    families = load_dataset(root)
    problems = Problems()
    if not any(root.glob("LICEN[CS]E*")):
        problems.add("has no LICENSE file", "Add the licence under which the dataset is shared.", str(root))
    for path in _files(root):
        if path.is_symlink():
            problems.add("is a link", "Put the file itself there.", str(path))
        elif found := _ABSOLUTE_PATH.search(_text(path)):
            fix = "Run `tilewright bench freeze`." if _is_result(path, root) else "Make it relative."
            problems.add(f"holds the absolute path {found[0]!r}", fix, str(path))
        elif path.name in _SCHEMA_OF_FILE and _is_result(path, root):
            with problems.collect():
                read_document(path, _SCHEMA_OF_FILE[path.name])
    for version in (version for family in families for version in family.versions.values()):
        if _descends_from_itself(version):
            problems.add("leads back to this version", where=f"{version.path / MANIFEST_FILE}, field parent")
        for shape in version.family.shapes:
            for source in _SOURCES:
                with problems.collect():
                    stored = version.result_folder(shape, source) / RESULT_FILE
                    if stored.exists() and version.result(shape, source) is None:
                        problems.add("is older than the version's files", "Run it again.", str(stored))
    if frozen and _text(root / CONTENTS_FILE) != _contents(root):
        problems.add(
            "does not match the dataset", "Run `tilewright bench freeze`.", str(root / CONTENTS_FILE)
        )
    return problems.found


@step("Freezing")
def freeze(root: Path) -> None:
    for path in _files(root):
        if _is_result(path, root) and not path.is_symlink() and _ABSOLUTE_PATH.search(text := _text(path)):
            write_file(path, _ABSOLUTE_PATH.sub("", text))
    problems = Problems()
    problems.found = problems_in(root)
    problems.refuse_if_any()
    families = load_dataset(root)
    write_file(root / "DATASET.md", _description(families))
    write_file(root / "RESULTS.csv", _results_table(families))
    write_file(root / CONTENTS_FILE, _contents(root))


def _files(root: Path) -> list[Path]:
    found = (path for path in sorted(root.rglob("*")) if path.is_symlink() or path.is_file())
    hidden = re.compile(r"\..*|__pycache__")
    return [path for path in found if not any(map(hidden.fullmatch, path.relative_to(root).parts))]


def _text(path: Path) -> str:
    """Empty for a binary or missing file."""
    try:
        return path.read_bytes().decode()
    except (UnicodeDecodeError, FileNotFoundError):
        return ""


def _is_result(path: Path, root: Path) -> bool:
    return path.relative_to(root).parts[3:4] == (RESULTS_FOLDER,) and path.suffix == ".json"


def _descends_from_itself(version: Version) -> bool:
    versions, name = version.family.versions, version.manifest["parent"]
    for _ in versions:
        if name in (None, version.path.name):
            break
        name = versions[name].manifest["parent"]
    return bool(name == version.path.name)


def _contents(root: Path) -> str:
    paths = (path for path in _files(root) if path != root / CONTENTS_FILE and not path.is_symlink())
    return "".join(
        f"{hashlib.sha256(p.read_bytes()).hexdigest()}  {p.relative_to(root).as_posix()}\n" for p in paths
    )


def _results(families: Sequence[Family]) -> Iterator[tuple[Version, str, Source, Result]]:
    for family in families:
        for version in family.versions.values():
            for shape in family.shapes:
                yield from (
                    (version, shape, s, found) for s in _SOURCES if (found := version.result(shape, s))
                )


def _results_table(families: Sequence[Family]) -> str:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(_COLUMNS)
    for version, shape, source, result in _results(families):
        row = [
            version.family.id,
            version.path.name,
            version.manifest["kind"],
            version.manifest["outcome"],
            shape,
        ]
        row += [source, result.status, result.simulator_parity, result.hardware_parity]
        row += [getattr(result.timing, column, "") for column in _COLUMNS[len(row) :]]
        # A spreadsheet would take these for formulas.
        table.writerow(
            [f"'{cell}" if str(cell).lstrip()[:1] in ("=", "+", "-", "@") else cell for cell in row]
        )
    return text.getvalue()


def _description(families: Sequence[Family]) -> str:
    versions = [version for family in families for version in family.versions.values()]
    generated = sum(version.is_generated for version in versions)
    pairs = {source: sum(1 for _ in iter_pairs(families, source=source)) for source in _SOURCES}
    licences = sorted({version.manifest["provenance"]["licence"] for version in versions})
    lines = [
        "# Dataset",
        "",
        "Written by `tilewright bench freeze`. `RESULTS.csv` has every result.",
        "",
        f"{len(families)} families and {len(versions)} versions, {generated} of them generated.",
        f"Pairs: {pairs['model']:,} with modelled times, {pairs['hardware']:,} with times from hardware.",
        f"Licences: {_plain(', '.join(licences))}.",
        "",
        "| Family | Target | Computation | Shapes | Versions |",
        "|---|---|---|---|---|",
    ]
    for family in families:
        kinds = Counter(
            "generated" if v.is_generated else v.manifest["outcome"] for v in family.versions.values()
        )
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        cells = [family.id, family.target, family.spec["description"], ", ".join(family.shapes), counts]
        lines.append(f"| {' | '.join(map(_plain, cells))} |")
    return "\n".join([*lines, *_compiler_table(families)]) + "\n"


def _compiler_table(families: Sequence[Family]) -> list[str]:
    if not (found := standings(families)):
        return []
    lines = [
        "",
        "## The compiler against written kernels",
        "",
        "Each row sets the fastest generated version against the fastest written one, in modelled µs.",
        f"The geometric mean of the {len(found)} ratios is {mean_ratio(found):.2f}.",
        "Above 1, the compiler is behind.",
        "",
        "| Family | Shape | Written | Time | Generated | Time | Ratio |",
        "|---|---|---|--:|---|--:|--:|",
    ]
    for row in found:
        cells = [row.written.family.id, row.shape, row.written.path.name, f"{row.written_us:,.1f}"]
        cells += [row.generated.path.name, f"{row.generated_us:,.1f}", f"{row.ratio:.2f}"]
        lines.append(f"| {' | '.join(map(_plain, cells))} |")
    return lines


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*<>\[\]|&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))

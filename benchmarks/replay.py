"""Shows what a change does to the compiler's output, by compiling the same models at two commits.

    python -m benchmarks.replay BEFORE [AFTER] [--folder ../shared] [--target T ...] [--model PART ...]

AFTER is the working tree by default. Sources, weights and refusals are compared, and nothing is run. A
commit's output is kept in Tilewright's cache folder. The exit status is 1 if anything differs.
"""

import argparse
import difflib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.real_models.catalog import MODELS
from tilewright import cache

ROOT = Path(__file__).parents[1]
_LINES_SHOWN = 12
# It runs at both commits, so it uses only what every release has.
_RECORDER = """
import hashlib, json, logging, sys, tilewright

logging.disable(logging.WARNING)
found = {}
for name, (path, options) in json.load(sys.stdin).items():
    try:
        program = tilewright.compile(path, **options).program
    except tilewright.Refusal as refusal:
        found[name] = {"refusal": str(refusal)}
        continue
    sums = (f"{key} {hashlib.sha256(array.tobytes()).hexdigest()}" for key, array in program.weights.items())
    found[name] = {**program.sources, "weights": "\\n".join(sorted(sums))}
print(json.dumps(found))
"""

Output = Mapping[str, Mapping[str, str]]
"""For each model and target, text by file name."""


def models(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for part in ("edge-models", "exported"):
        yield from ((path, {}) for path in sorted(folder.glob(f"{part}/*.onnx")))
    if (folder / "models").is_dir():
        yield from ((folder / "models" / entry.file, {"input_shape": entry.input_shape}) for entry in MODELS)


def output_of(source: Path, jobs: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(source)}
    command = [sys.executable, "-P", "-c", _RECORDER]
    return subprocess.run(
        command, input=jobs, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def output_at(revision: str | None, jobs: str) -> Output:
    if revision is None:
        return json.loads(output_of(ROOT / "src", jobs))
    tree = _git("rev-parse", f"{revision}:src").decode().strip()

    def record(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as source:
            subprocess.run(["tar", "-x", "-C", source], input=_git("archive", tree), check=True)
            (folder / "output.json").write_text(output_of(Path(source), jobs))

    key = hashlib.sha256((tree + jobs).encode()).hexdigest()
    return json.loads((cache.fetch("replay", key, record) / "output.json").read_text())


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(before.keys() | after.keys()):
        old, new = (files.get(name, "").splitlines() for files in (before, after))
        yield from difflib.unified_diff(old, new, f"before/{name}", f"after/{name}", n=0, lineterm="")


def _git(*words: str) -> bytes:
    return subprocess.run(["git", *words], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("before")
    parser.add_argument("after", nargs="?")
    parser.add_argument("--folder", type=Path, default=Path("../shared"))
    parser.add_argument("--target", action="append", help="vek280 and trn2 by default")
    parser.add_argument("--model", action="append", help="only files with this in their path")
    args = parser.parse_args()
    jobs = {
        f"{path.relative_to(args.folder)} on {target}": (str(path.resolve()), options | {"target": target})
        for path, options in models(args.folder)
        for target in args.target or ["vek280", "trn2"]
        if any(part in str(path) for part in args.model or [""])
    }
    if not jobs:
        parser.error(f"no model was found in {args.folder}")
    before, after = (output_at(revision, json.dumps(jobs)) for revision in (args.before, args.after))
    changed = [name for name in jobs if before[name] != after[name]]
    for name in changed:
        print(f"\n{name}", *list(differences(before[name], after[name]))[:_LINES_SHOWN], sep="\n    ")
    print(f"\n{len(jobs) - len(changed)} of {len(jobs)} are identical.")
    return int(bool(changed))


if __name__ == "__main__":
    sys.exit(main())

"""Keeps compiled artifacts under a key of all that they depend on."""

import json
from collections.abc import Iterable
from pathlib import Path

import msgspec

from tilewright import cache
from tilewright.artifact.archive import read_artifact
from tilewright.artifact.bundle import Artifact
from tilewright.compiler.source import Source
from tilewright.compiler.translation import build
from tilewright.ir import loops, serialize
from tilewright.options import Options
from tilewright.version import VERSION


def cached(source: Source, options: Options) -> Artifact:
    built: list[Artifact] = []

    def compile_into(folder: Path) -> None:
        built.append(build(source, options))
        built[0].save(folder / "model.twx")

    folder = cache.fetch("compile", cache.content_key(_cache_key(source, options)), compile_into)
    return built[0] if built else read_artifact(folder / "model.twx")


def _cache_key(source: Source, options: Options) -> Iterable[bytes | str]:
    structure, constants = serialize.encode(loops.unrolled(source.imported))
    yield json.dumps([VERSION, structure, msgspec.to_builtins(options), source.notes])
    yield from (constant.data.tobytes() for constant in constants.values())
    for arrays in source.calibration or ():
        yield from (array.tobytes() for array in arrays.values())
    # In a checkout the compiler changes while its version number does not.
    for path in sorted(Path(__file__).parents[1].rglob("*.*")):
        if path.suffix != ".pyc":
            yield f"{path.name} {path.stat().st_size} {path.stat().st_mtime_ns}"

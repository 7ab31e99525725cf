"""The order of a family's versions, and how the compiler's stand against the written ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from tilewright.bench.dataset.families import Family, Version
from tilewright.hardware.profile import Source


def history(family: Family) -> list[Version]:
    """Written versions, then generated ones. Each follows its parent, and a dead end precedes the way on."""

    def place(version: Version) -> tuple[bool, int, bool]:
        return version.is_generated, _depth(version), version.manifest["outcome"] != "rejected"

    return sorted(family.versions.values(), key=place)


def latest(family: Family) -> Version | None:
    """The written version that further work would start from."""
    kept = [v for v in history(family) if not v.is_generated and v.manifest["outcome"] != "rejected"]
    return kept[-1] if kept else None


def _depth(version: Version) -> int:
    versions, name = version.family.versions, version.manifest["parent"]
    depth = 0
    while name is not None and depth < len(versions):
        name, depth = versions[name].manifest["parent"], depth + 1
    return depth


@dataclass(frozen=True)
class Standing:
    """The fastest written and the fastest generated version of a family at one shape."""

    shape: str
    written: Version
    generated: Version
    written_us: float
    generated_us: float

    @property
    def ratio(self) -> float:
        """Above 1 if the compiler is behind."""
        return self.generated_us / self.written_us


def standings(families: Iterable[Family], source: Source = "model") -> list[Standing]:
    """Where the compiler is farthest behind comes first."""
    found = []
    for family in families:
        for shape in family.shapes:
            timings = {v: timing for v in family.versions.values() if (timing := v.timing(shape, source))}
            ranked = sorted(timings, key=lambda version: timings[version].total_time_us)
            written, generated = (
                next((v for v in ranked if v.is_generated is g), None) for g in (False, True)
            )
            if written and generated and timings[written].pairs_with(timings[generated]):
                times = (timings[version].total_time_us for version in (written, generated))
                found.append(Standing(shape, written, generated, *times))
    return sorted(found, key=lambda standing: -standing.ratio)


def mean_ratio(found: Iterable[Standing]) -> float:
    return geometric_mean(standing.ratio for standing in found)

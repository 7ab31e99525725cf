"""Searches the parameters of a written kernel. Each trial is run, judged and stored as any version is."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import geometric_mean

from tilewright.bench.dataset.add import identity, known_code, require_free_name
from tilewright.bench.dataset.documents import to_yaml
from tilewright.bench.dataset.families import MANIFEST_FILE, Version, load_family
from tilewright.bench.dataset.parameters import Parameter, Point, Value, with_values
from tilewright.bench.execution.sweep import Entry, Sweep
from tilewright.cache import content_key
from tilewright.errors import Refusal
from tilewright.files import write_folder

Runner = Callable[[Sequence[Entry]], Sweep]


@dataclass(frozen=True, eq=False)
class _Candidate(Version):
    """A version that exists only in memory."""

    changed: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    @cached_property
    def files(self) -> dict[str, bytes]:
        return dict(self.changed)


@dataclass(frozen=True)
class Trial:
    values: dict[str, Value]
    times_us: dict[str, float]
    """For each shape at which it passed."""
    failure: str
    """Empty if it passed at every shape."""

    @property
    def point(self) -> Point:
        return tuple(self.values.values())

    @property
    def score(self) -> float:
        return math.inf if self.failure else geometric_mean(self.times_us.values())


class Tuner:
    def __init__(
        self, version: Version, shapes: Sequence[str], parameters: Sequence[Parameter], results: Path
    ) -> None:
        self.version, self.shapes, self.parameters = version, shapes, parameters
        self.start: Point = tuple(parameter.current for parameter in parameters)
        self.size = math.prod(len(parameter.choices) for parameter in parameters)
        self._results = results

    def search(self, run: Runner, most_trials: int) -> list[Trial]:
        """The trials, fastest first. The order of trying is fixed, so a second search resumes the first."""
        trials: dict[Point, Trial] = {}
        whole = itertools.product(*(parameter.choices for parameter in self.parameters))
        batch = [self.start, *whole] if self.size <= most_trials else [self.start]
        while batch:
            trials |= {trial.point: trial for trial in self.measure(run, batch)}
            batch = self._next_batch(trials)[: most_trials - len(trials)]
        return sorted(trials.values(), key=lambda trial: trial.score)

    def measure(self, run: Runner, points: Iterable[Point]) -> list[Trial]:
        candidates = {point: self._candidate(point) for point in points}
        results = run(
            [Entry(version, shape) for version in candidates.values() for shape in self.shapes]
        ).results
        trials = []
        for point, version in candidates.items():
            own = {shape: results[Entry(version, shape)] for shape in self.shapes}
            times = {shape: result.timing.total_time_us for shape, result in own.items() if result.timing}
            failures = (f"{r.status} at {shape}: {r.message}" for shape, r in own.items() if not r.timing)
            trials.append(Trial(self._values(point), times, next(failures, "")))
        return trials

    def keep(self, trial: Trial, start: Trial) -> str:
        """Write the trial as a child of the tuned version, unless the family has its code. Gives its name."""
        changes = {name: value for name, value in trial.values.items() if value != start.values[name]}
        described = ", ".join(f"{name} from {start.values[name]} to {to}" for name, to in changes.items())
        if trial.failure:
            raise Refusal(trial.failure, "Only a trial that passed can be kept.", described)
        family, sources = load_family(self.version.family.path), self._candidate(trial.point).sources
        if same := known_code(family).get(identity(sources, self.version.manifest)):
            return same
        name = re.sub(r"[^a-z0-9.]+", "_", "_".join(f"{k}_{v}" for k, v in changes.items()).lower())
        name = f"tuned_{name}"[:80]
        name += f"_{len(family.versions) + 1}" * (name in family.versions)
        require_free_name(family, name)
        faster = all(time < start.times_us.get(shape, math.inf) for shape, time in trial.times_us.items())
        manifest: dict[str, object] = dict(self.version.manifest) | {
            "parent": self.version.path.name,
            "change": f"Tuned {described}.",
            "outcome": "kept" if faster else "rejected",
        }
        if self.version.manifest["port"]["status"] == "unchanged":
            manifest["port"] = {"status": "ported", "notes": "Only its parameters were changed."}
        write_folder(family.path / name, {MANIFEST_FILE: to_yaml(manifest), **sources})
        return name

    def _next_batch(self, trials: Mapping[Point, Trial]) -> list[Point]:
        """Coordinate descent: the untried values of one parameter, around the best point that has any."""
        # Each parameter has its turn before any has a second.
        axes = sorted(range(len(self.start)), key=lambda axis: len({point[axis] for point in trials}) > 1)
        for point in sorted(trials, key=lambda point: trials[point].score):
            for axis in axes:
                line = ((*point[:axis], value, *point[axis + 1 :]) for value in self.parameters[axis].choices)
                if untried := [other for other in line if other not in trials]:
                    return untried
        return []

    def _values(self, point: Point) -> dict[str, Value]:
        return {parameter.name: value for parameter, value in zip(self.parameters, point, strict=True)}

    def _candidate(self, point: Point) -> _Candidate:
        version = self.version
        sources = with_values(version.sources, self.parameters, point)
        files = version.files | {f"version/{name}": content for name, content in sources.items()}
        path = version.path.with_name(f"{version.path.name}-{content_key(sources.values())[:12]}")
        return _Candidate(version.family, path, version.manifest, self._results, files)

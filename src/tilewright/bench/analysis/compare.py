"""Sets a variant's results against a baseline's."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

from tilewright.bench.dataset.results import Result
from tilewright.bench.execution.sweep import Entry
from tilewright.errors import Refusal
from tilewright.extras import import_extra
from tilewright.hardware.profile import Source
from tilewright.progress import step

Verdict = Literal["broke", "regressed", "improved", "mended", "unchanged", "still failing", "missing"]

_COLOURS = {"regressed": "#c22f2f", "improved": "#17753f", "unchanged": "#9aa4b4"}
_MOST_LABELLED_BARS = 60


@dataclass(frozen=True)
class Change:
    entry: str
    verdict: Verdict
    baseline_us: float | None = None
    variant_us: float | None = None
    speedup: float | None = None
    """The baseline's time over the variant's."""
    artifact_changed: bool = False
    message: str = ""


@dataclass(frozen=True)
class Comparison:
    source: Source
    geometric_mean_speedup: float | None
    changes: tuple[Change, ...]
    warnings: tuple[str, ...]

    @property
    def is_worse(self) -> bool:
        return any(change.verdict in ("broke", "regressed", "missing") for change in self.changes)


@step("Comparing")
def compare(
    baseline: Sequence[Entry], variant: Sequence[Entry], source: Source, least_pct: float, across_hosts: bool
) -> Comparison:
    """A change counts if it exceeds both `least_pct` and the noise of its two timings."""
    changes = []
    for old, new in zip(baseline, variant, strict=True):
        before, after = (entry.version.result(entry.shape, source) for entry in (old, new))
        if before is not None:
            changes.append(change_between(old.id, before, after, least_pct, across_hosts))
    if not changes:
        raise Refusal(f"the baseline has no current {source} results", "Run `tilewright bench run` first.")
    timed = [change for change in changes if change.speedup]
    same = sum(not change.artifact_changed for change in timed)
    warnings = []
    if len(changes) < len(baseline):
        warnings.append(f"{len(baseline) - len(changes)} entries have no current baseline and are left out.")
    if same and not across_hosts:
        share = "any artifact" if same == len(timed) else f"the artifacts of {same} of {len(timed)} entries"
        warnings.append(
            f"The variant did not change {share}. Compiler options such as -O and --auto-cast act on "
            "generated versions only: they do nothing to a written kernel."
        )
    speedups = [change.speedup for change in timed if change.speedup]
    return Comparison(source, geometric_mean(speedups) if speedups else None, tuple(changes), tuple(warnings))


def require_plottable(kind: str) -> None:
    backends = import_extra("matplotlib.backend_bases", extra="plot", purpose="a plot")
    if kind not in backends.FigureCanvasBase.get_supported_filetypes():
        raise Refusal(f"cannot be written as {kind!r}", "Name a .png, .svg or .pdf file.", "--plot")


def plot(comparison: Comparison, title: str, kind: str) -> bytes:
    """Each entry's speed-up, as an image of a kind such as "png" or "svg"."""
    figures = import_extra("matplotlib.figure", extra="plot", purpose="a plot")
    timed = sorted((change for change in comparison.changes if change.speedup), key=lambda c: c.speedup or 0)
    labelled = len(timed) <= _MOST_LABELLED_BARS
    figure = figures.Figure(
        figsize=(8, 1.5 + 0.2 * min(len(timed), _MOST_LABELLED_BARS)), layout="constrained"
    )
    axes = figure.subplots()
    gains = [math.log2(change.speedup or 1) for change in timed]
    axes.barh(range(len(timed)), gains, color=[_COLOURS[change.verdict] for change in timed])
    axes.set_yticks(
        range(len(timed) * labelled), [c.entry for c in timed] * labelled, fontsize=7, parse_math=False
    )
    axes.axvline(0, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter(lambda gain, _: f"{2**gain:.2f}x")
    axes.set_xlabel(
        f"speed-up over the baseline ({'modelled' if comparison.source == 'model' else 'measured'})"
    )
    axes.set_title(title, parse_math=False)
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=110)
    return image.getvalue()


def change_between(
    entry: str, before: Result, after: Result | None, least_pct: float, across_hosts: bool
) -> Change:
    if after is None:
        return Change(entry, "missing", message="the variant has no current result")
    old, new = before.timing, after.timing
    if new is None:
        return Change(entry, "broke" if old else "still failing", message=f"{after.status}: {after.message}")
    if old is None:
        return Change(entry, "mended", variant_us=new.total_time_us)
    if old.host != new.host and not across_hosts:
        what = f"was timed on {old.host!r} and on {new.host!r}"
        raise Refusal(what, "Pass --across-hosts if the hosts are what you mean to compare.", entry)
    speedup = old.total_time_us / new.total_time_us
    bound = 1 + max(least_pct, old.noise_pct + new.noise_pct) / 100
    verdict: Verdict = "improved" if speedup > bound else "regressed" if speedup < 1 / bound else "unchanged"
    rebuilt = before.artifact_sha256 != after.artifact_sha256
    return Change(entry, verdict, old.total_time_us, new.total_time_us, speedup, rebuilt)

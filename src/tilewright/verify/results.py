"""Sets a design's values and times under the vendor's tools beside ours."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tilewright.compiler import compile
from tilewright.errors import Refusal
from tilewright.ir import Array
from tilewright.runtime.model import load
from tilewright.verify.designs import Design
from tilewright.verify.vendors import Timing, Vendor

# Enough to see a pattern, such as every other block, in a report that stays small.
_MOST_EXAMPLES = 16


@dataclass(frozen=True)
class Example:
    """Values are text, because JSON has no NaN or infinity."""

    index: tuple[int, ...]
    ours: str
    theirs: str


@dataclass(frozen=True)
class Output:
    name: str
    elements: int
    identical: int
    beyond_tolerance: int
    largest_error: float
    examples: tuple[Example, ...]


@dataclass(frozen=True)
class Result:
    design: str
    status: Literal["agrees", "differs", "failed"]
    kernels: tuple[str, ...]
    tolerance: float
    ours: Timing
    theirs: Timing | None = None
    outputs: tuple[Output, ...] = ()
    error: str = ""


def verify(design: Design, target: str, vendor: Vendor) -> Result:
    """A failure of the vendor's tools is a result, so that one report shows them all."""
    artifact = compile(design.graph, target=target, **design.options)
    model = load(artifact)
    expected, profile = model.run(design.inputs), model.profile()
    ours = Timing(profile.source, profile.latency_us, profile.interval_us)
    kernels = tuple(dict.fromkeys(layer.kind for layer in artifact.program.summary.layers))
    try:
        found = vendor.run(artifact, design.inputs)
    except Refusal as refusal:
        return Result(design.name, "failed", kernels, design.tolerance, ours, error=str(refusal))
    outputs = tuple(
        compared(name, expected[name], found.outputs[name], design.tolerance) for name in expected
    )
    status: Literal["agrees", "differs"] = "differs" if any(o.beyond_tolerance for o in outputs) else "agrees"
    return Result(design.name, status, kernels, design.tolerance, ours, found.timing, outputs)


def compared(name: str, ours: Array, theirs: Array, tolerance: float) -> Output:
    """`tolerance` is a fraction of the largest finite value. Other values must be the same on both sides."""
    a, b = ours.astype(np.float64), theirs.astype(np.float64)
    same, finite = (a == b) | (np.isnan(a) & np.isnan(b)), np.isfinite(a) & np.isfinite(b)
    errors = np.abs(np.where(finite, a, 0) - np.where(finite, b, 0))
    wrong = ~same & (~finite | (errors > tolerance * np.abs(a[finite]).max(initial=0)))
    places = [tuple(place) for place in np.argwhere(wrong)[:_MOST_EXAMPLES].tolist()]
    examples = tuple(Example(place, str(ours[place]), str(theirs[place])) for place in places)
    return Output(name, a.size, int(same.sum()), int(wrong.sum()), float(errors.max(initial=0)), examples)

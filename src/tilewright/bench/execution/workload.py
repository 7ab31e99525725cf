"""A family's seeded inputs at one shape, and whether an answer to them is right."""

import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.bench.execution.job import Job
from tilewright.errors import Refusal
from tilewright.ir import Array


def function_in(path: Path, name: str) -> Any:
    """Import a user's Python file, which runs it, and take one name from it."""
    spec = importlib.util.spec_from_file_location(f"dataset_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise Refusal(f"defines no function {name!r}", "Add it.", path.name)
    return getattr(module, name)


@dataclass(frozen=True)
class Verdict:
    complaint: str
    """Empty if the answer is within tolerance."""
    largest_error: float | None = None


class Workload:
    def __init__(self, job: Job, folder: Path) -> None:
        self._tolerance = job.family["tolerance"]
        self._ranks = job.family.get("ranks", 1)
        self._make_inputs = function_in(folder / "inputs.py", "make_inputs")
        self._seed, self._sizes = job.family["seed"], job.sizes
        reference = function_in(folder / "reference.py", "reference")
        inputs = self.inputs()
        expected = reference(inputs) if self._ranks > 1 else [reference(**inputs[0])]
        self._expected = [_as_arrays(outputs) for outputs in expected]

    def inputs(self) -> list[dict[str, Any]]:
        """The arguments of each rank. They are made afresh, since a kernel may write to them."""
        random = np.random.default_rng(self._seed)
        return [dict(self._make_inputs(random, **self._sizes)) for _ in range(self._ranks)]

    def judge(self, outputs_by_rank: list[Any]) -> Verdict:
        largest = 0.0
        for outputs, expected in zip(map(_as_arrays, outputs_by_rank), self._expected, strict=True):
            if (shapes := [x.shape for x in outputs]) != (wanted := [x.shape for x in expected]):
                return Verdict(f"the outputs have shapes {shapes}, and the reference's {wanted}")
            for number, (found, right) in enumerate(zip(outputs, expected, strict=True)):
                wrong = ~np.isclose(found, right, self._tolerance["rtol"], self._tolerance["atol"])
                finite = np.isfinite(found) & np.isfinite(right)
                largest = max(largest, float(np.abs(found[finite] - right[finite]).max(initial=0)))
                if wrong.any():
                    first = tuple(map(int, np.argwhere(wrong)[0]))
                    detail = f"at {first} it is {found[first]:.6g}, not {right[first]:.6g}"
                    return Verdict(
                        f"{wrong.sum()} of {wrong.size} values of output {number} differ; {detail}", largest
                    )
        return Verdict("", float(f"{largest:.3g}"))


def _as_arrays(outputs: Any) -> list[Array]:
    if isinstance(outputs, Mapping):
        outputs = tuple(outputs.values())
    return [
        np.asarray(x).astype(np.float64)
        for x in (outputs if isinstance(outputs, tuple | list) else [outputs])
    ]

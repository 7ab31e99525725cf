"""What a check finds."""

from dataclasses import dataclass
from typing import Any

import msgspec

from tilewright.ir.loss import Loss
from tilewright.runtime.check.difference import Difference
from tilewright.runtime.check.metrics import Metric
from tilewright.runtime.saturation import Saturation


@dataclass(frozen=True)
class Finding:
    """One value of the emitted code against one reference."""

    layer: str
    """The user's layer, or for an end-to-end finding the output's name."""
    nodes: tuple[int, ...]
    """What was computed on the way, ending with the value, as indices into the artifact's graph."""
    reference: str
    """`ir` and `source` start from the layer's own inputs; `end-to-end` starts from the model's."""
    promise: str
    """What the value was held to, in words."""
    passed: bool
    identical_fraction: float
    """The share of the elements that are equal, or on the same code."""
    most_steps: int | None
    """The largest distance in codes. None if the value is not quantized."""
    largest_error: float
    cosine: float
    sqnr_db: float | None
    new_non_finite: int
    """How many elements are NaN or infinite where the reference has a number."""
    dead_channels: int = 0
    """How many channels stand still while they should move."""
    loss: Loss | None = None
    """Of an output, as `compile` measures it, if it is held to that or holds classes."""
    as_measured: bool = False
    """Whether that loss is near the one that `compile` measured."""

    @staticmethod
    def of(difference: Difference, on_grid: bool, **fields: Any) -> "Finding":
        return Finding(
            identical_fraction=1 - difference.differing / max(difference.elements, 1),
            most_steps=difference.most_steps if on_grid else None,
            largest_error=difference.largest_error,
            cosine=difference.cosine,
            sqnr_db=difference.sqnr_db,
            new_non_finite=difference.new_non_finite,
            **fields,
        )

    @property
    def outcome(self) -> str:
        """What was found, in words."""
        if self.new_non_finite:
            return f"{self.new_non_finite} new NaN or infinite values"
        if self.dead_channels:
            return f"{self.dead_channels} dead channel{'s' * (self.dead_channels != 1)}"
        if self.identical_fraction == 1:
            return "identical"
        if self.loss:
            return (
                str(self.loss)
                if self.loss.agreement is not None
                else f"cosine {self.cosine:.6f}, {self.loss}"
            )
        if self.most_steps is not None:
            return f"{self.identical_fraction:.2%} identical, off by at most {self.most_steps}"
        return f"cosine {self.cosine:.6f}" + (f", {self.sqnr_db:.1f} dB" if self.sqnr_db is not None else "")

    def __str__(self) -> str:
        return f"{self.layer} against {self.reference}: {self.outcome} (promised: {self.promise})"


@dataclass(frozen=True)
class CheckReport:
    samples: int
    random_data: bool
    """Whether the inputs were drawn at random, as no data was given."""
    findings: tuple[Finding, ...]
    """One for each value and each reference."""
    same_model: bool | None = None
    """Whether the model is the one that was compiled. None if the artifact does not record that one."""
    saturation: tuple[Saturation, ...] = ()
    """For each layer whose results have a short range."""
    metrics: tuple[Metric, ...] = ()
    """With labels: the accuracy, AUC and efficiency of the source and of the emitted code."""
    user_kernels: tuple[str, ...] = ()
    """The model's own NKI kernels. Each is held only to what it computes alone on the simulator."""

    @property
    def failures(self) -> tuple[Finding, ...]:
        """The findings that break their promise."""
        return tuple(finding for finding in self.findings if not finding.passed)

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def saturated(self) -> tuple[Saturation, ...]:
        """The layers that clipped any value."""
        return tuple(layer for layer in self.saturation if layer.fraction)

    @property
    def remedies(self) -> tuple[str, ...]:
        """What to do about those layers."""
        return tuple(dict.fromkeys(layer.remedy for layer in self.saturated))

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, **msgspec.to_builtins(self)}

    def __str__(self) -> str:
        if self.passed:
            samples = f"{self.samples:,} sample{'s' * (self.samples != 1)}"
            kept, own = f"The emitted code keeps the numerical contract on {samples}.", self.user_kernels
            return kept + f" Your own kernels were held only to themselves: {', '.join(own)}." * bool(own)
        lines = ["The emitted code breaks the numerical contract:", *(f"- {f}" for f in self.failures)]
        if self.same_model is False:
            lines.append("This is not the model that was compiled. Give that one, or compile this one.")
        elif all(finding.as_measured for finding in self.failures):
            lines.append(
                "`compile` measured about this loss, so the number types are too narrow for the model. "
                "Compile with --min-sqnr 20."
            )
        elif self.saturated and all(finding.reference == "end-to-end" for finding in self.failures):
            worst = max(self.saturated, key=lambda layer: layer.fraction)
            lines.append(f"{worst.layer} saturates in {worst.share} of its values. {worst.remedy}")
        return "\n".join(lines)

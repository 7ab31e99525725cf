"""What the back end stores as an artifact's plan, and its executor reads."""

from dataclasses import dataclass

PLAN_VERSION = 1


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    dtype: str
    stored: str
    """Its element type on the device."""
    matrix: tuple[int, int] | None
    """The shape in which the kernel takes or gives it; None if it has no elements."""


@dataclass(frozen=True)
class Recorded:
    """Where a node's value lies in a named HBM tensor, after a call with `trace=True`."""

    node: int
    tensor: str
    offset: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Choices:
    """What the search chose, so that new weights need none."""

    split: str
    variants: tuple[tuple[int, int], ...]
    """The tiling of each step that does not take its first, by the step's place."""
    fused_attention: bool
    cut: str


@dataclass(frozen=True)
class Plan:
    version: int
    cores: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: tuple[tuple[str, ...], ...]
    """For each rank, the keys of the kernel's remaining arguments."""
    recorded: tuple[Recorded, ...]
    layers: tuple[tuple[int, str], ...]
    """The lines of model.py at which each layer's code begins."""
    choices: Choices | None = None
    state: tuple[Port, ...] = ()
    """One rank's part of each. The kernel takes them between the inputs and the weights."""
    updated: tuple[str, ...] = ()
    """The states that the kernel writes, and returns after its outputs."""

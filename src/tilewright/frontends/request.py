"""What the user said about a model's ports, and the shapes and constants that follow from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tilewright.errors import Problems, Refusal, suggest
from tilewright.ir import Array, Builder, DType, Node, Shape, ops
from tilewright.ir.ops.reduce import broadcasts_to
from tilewright.options import flag_with

Declared: TypeAlias = Sequence[int | str | None]
"""A shape as a file states it. A dynamic axis has a name, None or a negative size."""


@dataclass
class Request:
    batch: int | None = None
    input_shape: Mapping[str, Shape] = field(default_factory=dict)
    example_inputs: Any = None
    outputs: Sequence[str] = ()
    fix_input: Mapping[str, Array] = field(default_factory=dict)
    length: int | None = None
    """Of every dynamic axis that is not the batch."""
    no_weights: bool = False
    has_dynamic_batch: bool = field(default=False, init=False)
    """Set by `shapes`: the reader has built the graph at the wanted batch already."""

    def shapes(self, declared: Mapping[str, Declared | None]) -> dict[str, Shape]:
        """Each input's shape, with dynamic axes resolved. A fixed batch stays as declared."""
        self.require_known_ports(list(declared))
        problems = Problems()
        named_sizes: dict[str, int] = {}
        shapes: dict[str, Shape] = {}
        for port in self.input_shape:
            with problems.collect(f"input {port!r}"):
                shapes[port] = self._given(port, declared[port], named_sizes)
        batch_names = _batch_names([axes for axes in declared.values() if axes])
        for port, value in self.fix_input.items():
            axes = declared[port]
            if port not in self.input_shape and _sets_dynamic_axes(value, axes, batch_names):
                shapes[port] = value.shape
                named_sizes |= {
                    a: n for a, n in zip(axes or (), value.shape, strict=False) if isinstance(a, str)
                }
        batch = self.batch or 1
        for port, axes in declared.items():
            batch_axes = _batch_axes(axes or (), batch_names)
            self.has_dynamic_batch |= bool(batch_axes)
            for size in [shapes[port][axis] for axis in batch_axes if port in shapes]:
                if self.batch not in (None, size):
                    what = f"--input-shape gives a batch of {size}, but --batch is {self.batch}"
                    problems.add(what, "Leave one of them out.", f"input {port!r}")
                batch = size
        for port, axes in declared.items():
            if port not in self.input_shape and port not in shapes:
                with problems.collect(f"input {port!r}"):
                    shapes[port] = _resolved(port, axes, named_sizes, batch_names, batch, self.length)
        problems.refuse_if_any()
        return {port: shapes[port] for port in declared}

    def require_known_ports(self, ports: Sequence[str]) -> None:
        problems = Problems()
        for flag, named in (("--input-shape", self.input_shape), ("--fix-input", self.fix_input)):
            for port in named:
                if port not in ports:
                    problems.add(f"the model has no input {port!r}", suggest(port, ports), flag)
        problems.refuse_if_any()

    def kept(self, outputs: Sequence[str]) -> list[str]:
        """Which of the model's outputs to compute, in the user's order."""
        problems = Problems()
        for port in self.outputs:
            if port not in outputs:
                problems.add(f"the model has no output {port!r}", suggest(port, outputs), "--outputs")
        problems.refuse_if_any()
        return list(self.outputs or outputs)

    def value_of(self, port: Node) -> Node:
        """The constant that stands for an input node, if it is fixed, or else the node."""
        assert isinstance(port.op, ops.Input)
        if port.op.port not in self.fix_input:
            return port
        return Builder(port.layer).constant(
            self.fixed(port.op.port, port.shape, port.dtype), port.dtype, port.quant
        )

    def fixed(self, port: str, shape: Shape, dtype: DType) -> Array:
        """A fixed input's elements. The value is broadcast to the shape, or lists them all in order."""
        value = self.fix_input[port]
        if value.size == math.prod(shape) and (value.ndim == 1 or value.size == 1):
            value = value.reshape(shape)
        if not broadcasts_to(value.shape, shape):
            what = f"{port!r} has the shape {list(shape)}, and the value has {list(value.shape)}"
            raise Refusal(what, f"Give one number, or all {math.prod(shape):,}.", "--fix-input")
        stored = dtype.store(value)
        misfits = np.isfinite(stored) != np.isfinite(value) if dtype.is_float else stored != value
        if misfits.any():
            what = f"{port!r} holds {dtype.value}, so it cannot be {value[misfits].flat[0]}"
            raise Refusal(what, "Give a value of that type.", "--fix-input")
        return np.broadcast_to(stored, shape)

    def _given(self, port: str, axes: Declared | None, named_sizes: dict[str, int]) -> Shape:
        given = tuple(int(size) for size in self.input_shape[port])
        if axes is None:
            return given
        pairs = list(zip(axes, given, strict=False))
        if len(axes) != len(given) or any(_is_fixed(axis) and axis != size for axis, size in pairs[1:]):
            raise shape_mismatch(axes, given)
        for axis, size in pairs:
            if isinstance(axis, str) and axis.isidentifier():
                named_sizes.setdefault(axis, size)
        return tuple(axis if isinstance(axis, int) and axis >= 0 else size for axis, size in pairs)


def shape_mismatch(declared: Declared, given: Shape, where: str = "") -> Refusal:
    return Refusal(
        f"the model fixes its shape as {_shown(declared)}, so it cannot be {_shown(given)}",
        "Only the batch and dynamic axes can be set; export the model again for another size.",
        where,
    )


def _sets_dynamic_axes(value: Array, axes: Declared | None, batch_names: set[str]) -> bool:
    """A fixed input takes its size from its value, but one row of it serves any batch."""
    if axes is None:
        return True
    fits = len(axes) == value.ndim and all(
        axis == size for axis, size in zip(axes, value.shape, strict=True) if _is_fixed(axis)
    )
    batch_axes = _batch_axes(axes, batch_names)
    return fits and any(
        not _is_fixed(axis) and (place not in batch_axes or value.shape[place] != 1)
        for place, axis in enumerate(axes)
    )


def _is_fixed(axis: int | str | None) -> bool:
    return isinstance(axis, int) and axis >= 0


def _batch_names(shapes: Sequence[Declared]) -> set[str]:
    """The axes that call themselves the batch; if none does, whichever come first."""
    names = {axis for axes in shapes for axis in axes if isinstance(axis, str)}
    explicit = {name for name in names if "batch" in name.lower()}
    return explicit or {axes[0] for axes in shapes if isinstance(axes[0], str)}


def _batch_axes(axes: Declared, batch_names: set[str]) -> list[int]:
    named = [place for place, axis in enumerate(axes) if axis in batch_names]
    first_is_unnamed = bool(axes) and not _is_fixed(axes[0]) and not isinstance(axes[0], str)
    return named or ([0] if first_is_unnamed else [])


def _resolved(
    port: str,
    axes: Declared | None,
    named_sizes: Mapping[str, int],
    batch_names: set[str],
    batch: int,
    length: int | None,
) -> Shape:
    if axes is None:
        raise Refusal("has no shape", f"Give it with {flag_with('input_shape', f'{port}=SIZE,SIZE,...')}")
    sizes = [named_sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in axes]
    for place in _batch_axes(axes, batch_names):
        if not _is_fixed(sizes[place]):
            sizes[place] = batch
    sizes = [size if _is_fixed(size) else length or size for size in sizes]
    if not all(map(_is_fixed, sizes)):
        example = ",".join(str(size) if _is_fixed(size) else "SIZE" for size in sizes)
        fix = f"Fix it with {flag_with('input_shape', f'{port}={example}')}."
        raise Refusal(f"has the dynamic shape {_shown(axes)}", fix)
    return tuple(size for size in sizes if isinstance(size, int))


def _shown(axes: Declared) -> str:
    return "[" + ", ".join(str(a) if _is_fixed(a) or isinstance(a, str) else "?" for a in axes) + "]"

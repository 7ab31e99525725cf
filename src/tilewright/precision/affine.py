"""A real tensor as a weighted sum of integer tensors. Scales, biases and ReLUs gather here, unrounded."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tilewright.ir import Array, DType, Node, ops
from tilewright.passes.constants import without_repeats


@dataclass(frozen=True)
class Term:
    """`weight` times the stored integers, which are proved to lie in [low, high]. The arrays broadcast."""

    integers: Node
    weight: Array
    low: Array
    high: Array

    def extremes(self) -> tuple[Array, Array]:
        ends = self.weight * self.low, self.weight * self.high
        return np.minimum(*ends), np.maximum(*ends)


@dataclass(frozen=True)
class Affine:
    """The sum of the terms and the offset, clamped to [floor, ceiling]."""

    terms: tuple[Term, ...]
    offset: Array
    floor: float = -math.inf
    ceiling: float = math.inf

    @staticmethod
    def of(codes: Node) -> "Affine":
        """What these codes stand for."""
        assert codes.quant
        scales, zero_points = codes.quant.arrays(codes.rank)
        return Affine.single(codes, scales, -scales * zero_points, *code_range(codes))

    @staticmethod
    def single(node: Node, weight: ArrayLike, offset: ArrayLike, low: ArrayLike, high: ArrayLike) -> "Affine":
        return Affine((Term(node, compact(weight), compact(low), compact(high)),), compact(offset))

    @property
    def is_clamped(self) -> bool:
        return self.floor > -math.inf or self.ceiling < math.inf

    @property
    def is_wide(self) -> bool:
        """Whether a term takes more than 32 bits, which only the kernel that sums it can hold."""
        return any(term.integers.dtype is DType.I64 for term in self.terms)

    @property
    def sole_term(self) -> Term | None:
        """The term, if there is just one and its weight and the offset are the same for every element."""
        first, *others = self.terms
        return None if others or first.weight.ndim or self.offset.ndim else first

    @property
    def plain_codes(self) -> Node | None:
        """The codes whose own scale and zero point already say all that this does."""
        term = self.sole_term
        quant = term.integers.quant if term and not self.is_clamped else None
        if term is None or quant is None or quant.axis is not None:
            return None
        same = term.weight == quant.scale and self.offset == -quant.scale * quant.zero_point
        return term.integers if same else None

    def extremes(self) -> tuple[Array, Array]:
        """The least and greatest real values of each element."""
        lows, highs = zip(*(term.extremes() for term in self.terms), strict=True)
        low, high = (np.clip(sum(ends) + self.offset, self.floor, self.ceiling) for ends in (lows, highs))
        return np.asarray(low), np.asarray(high)

    def scaled(self, factor: Array) -> "Affine":
        """A clamped sum takes only a scalar."""
        terms = tuple(replace(term, weight=compact(term.weight * factor)) for term in self.terms)
        ends = [self.floor, self.ceiling]
        if self.is_clamped:
            ends = sorted(end * float(factor) if factor else 0.0 for end in ends)
        return Affine(terms, compact(self.offset * factor), *ends)

    def shifted(self, amount: Array) -> "Affine":
        """A clamped sum takes only a scalar."""
        step = float(amount) if self.is_clamped else 0
        return Affine(self.terms, compact(self.offset + amount), self.floor + step, self.ceiling + step)

    def clamped(self, floor: float, ceiling: float) -> "Affine":
        low, high = (min(max(end, floor), ceiling) for end in (self.floor, self.ceiling))
        return replace(self, floor=low, ceiling=high)

    def plus(self, other: "Affine") -> "Affine":
        """Neither may be clamped."""
        terms = {term.integers: term for term in self.terms}
        for term in other.terms:
            same = terms.get(term.integers)
            terms[term.integers] = replace(term, weight=compact(term.weight + same.weight)) if same else term
        return Affine(tuple(terms.values()), compact(self.offset + other.offset))


def code_range(codes: Node) -> tuple[int, int]:
    """The least and greatest integers that a node can hold."""
    if isinstance(codes.op, ops.integer.Requantize):
        return codes.op.low, codes.op.high
    origin = codes
    while isinstance(origin.op, ops.View) and not isinstance(origin.op, ops.Concat):
        origin = origin.inputs[0]
    # A label on a port promises a range that nothing enforces.
    if codes.quant is None or isinstance(origin.op, ops.Cast):
        return codes.dtype.bounds
    return codes.quant.low, codes.quant.high


def constant_value(node: Node) -> Array | None:
    """The real values, as float64, of a constant or of dequantized constant codes."""
    stored = node.inputs[0] if isinstance(node.op, ops.Dequantize) else node
    return None if (values := stored.constant) is None else stored.type.real_values(values)


def compact(values: ArrayLike) -> Array:
    """The smallest float64 array that broadcasts to these values."""
    array = np.asarray(values, np.float64)
    return without_repeats(array) if array.size else array


def is_whole(values: ArrayLike) -> bool:
    """Whether these are integers, but for the noise of float64 arithmetic."""
    array = np.asarray(values)
    return bool(np.all(np.abs(array - np.rint(array)) <= np.abs(array) * 2.0**-46))

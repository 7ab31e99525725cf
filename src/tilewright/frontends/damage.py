"""Turns the faults of a damaged file into refusals, and collects those of every layer into one."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from tilewright.errors import Problem, Problems, Refusal
from tilewright.frontends.budget import Budget, BudgetedBuilder
from tilewright.frontends.request import Request
from tilewright.ir import Builder, InvalidNode, Node
from tilewright.options import flag_with, join_list

K = TypeVar("K")
V = TypeVar("V")

# What looking into data of the wrong shape raises. The cause stays attached for `--verbose debug`.
_MISFITS = (
    LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, StopIteration,
    struct.error,
)  # fmt: skip


class _OperandRefused(Exception):
    """A layer needs the result of one that was refused, so it has nothing to add to the refusal."""


class Results(dict[K, V]):
    """What the layers have computed so far. Inside `Conversion.layer`, a missing one skips the layer."""

    def __missing__(self, key: K) -> V:
        raise _OperandRefused


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Around code that takes apart a file's structure; `kind` is such as "a TFLite file"."""
    try:
        yield
    except _MISFITS as error:
        what = f"is damaged or truncated, or is not {kind} ({_described(error)})"
        raise Refusal(what, "Export or copy the model again.") from error


class Conversion(Problems):
    """A reader's way through the layers of one model."""

    def __init__(self) -> None:
        super().__init__()
        self._budget = Budget()

    @contextmanager
    def layer(self, name: str) -> Iterator[Builder]:
        """Whatever is wrong with this layer is kept, and the reader goes on to the next."""
        with self.collect(name):
            try:
                yield BudgetedBuilder(name, self._budget)
            except _OperandRefused:
                if not self.found:
                    self.add("needs a value that nothing before it computes", "Export it again.", name)
            except InvalidNode as error:
                raise Refusal(str(error), "Check the input shapes, or export the model again.") from error
            except _MISFITS as error:
                what = f"has operands or settings that do not fit it ({_described(error)})"
                raise Refusal(what, "Export the model again.") from error

    def outputs(self, request: Request, ports: Sequence[str], found: Mapping[str, Node]) -> dict[str, Node]:
        """The outputs to keep, of those that could be computed. What only the others need does not matter."""
        kept = request.kept(ports)
        if self.found and not (request.outputs and all(port in found for port in kept)):
            readable = [port for port in kept if port in found]
            raise Refusal(with_way_around(self.found, readable if len(readable) < len(kept) else []))
        return {port: found[port] for port in kept}

    def stored(self, weights: Node) -> Node:
        """Note a constant that the file really holds, which lets more constants be computed."""
        self._budget.allow_for(weights)
        return weights


def unsupported(what: str) -> Refusal:
    return Refusal(f"{what} is not supported", "Replace it, or move it out of the model.")


def with_way_around(problems: Sequence[Problem], readable: Sequence[str]) -> list[Problem]:
    """The problems, of which the last also names the outputs that none of them touches."""
    *others, last = problems
    advice = f"Or leave it out with {flag_with('outputs', join_list(readable))}."
    return [*others, replace(last, fix=f"{last.fix} {advice}".lstrip()) if readable else last]


def _described(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200] or type(error).__name__

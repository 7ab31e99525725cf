"""Live models are traced on example inputs. This names their nested arguments and results as flat ports."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from tilewright.errors import Refusal
from tilewright.frontends.request import Request
from tilewright.ir import Shape

Place: TypeAlias = tuple[str | int, ...]
"""The keys and indices that lead to a value inside nested containers."""


class Arguments(NamedTuple):
    """Example inputs that are both positional and named."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Call:
    """Example arguments for a function. The arrays among them are its ports; the rest is held fixed."""

    def __init__(self, function: Callable[..., Any], examples: Any) -> None:
        if examples is None:
            raise Refusal(
                "a live model needs example inputs, which give the shapes and types of its ports",
                "Pass example_inputs=x, a tuple of arguments, or a dict of keyword arguments.",
            )
        self._args: tuple[Any, ...] = ()
        self._kwargs: dict[str, Any] = {}
        if isinstance(examples, Arguments):
            self._args, self._kwargs = examples
        elif isinstance(examples, Mapping):
            self._kwargs = dict(examples)
        else:
            self._args = tuple(examples) if type(examples) in (tuple, list) else (examples,)
        named = [*zip(_parameter_names(function, len(self._args)), self._args, strict=True)]
        found = [pair for name, value in [*named, *self._kwargs.items()] for pair in arrays(value, (name,))]
        self.ports = dict(zip(port_names([place for place, _ in found]), (x for _, x in found), strict=True))
        for name, value in [*named, *self._kwargs.items()]:
            _refuse_caches(value, name)
        if not self.ports:
            raise Refusal("there is no array among the example inputs", "Give each input as an array.")

    def arguments(self, values: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The same arguments, with these values in place of the arrays. Tracing may change them freely."""
        remaining = iter(values)
        args, kwargs = (with_arrays(side, remaining, _own_copy) for side in (self._args, self._kwargs))
        return args, kwargs

    def shapes(self, request: Request) -> dict[str, Shape]:
        """The examples' shapes with overrides. The first input's axes are batch and length."""
        request.require_known_ports(list(self.ports))
        shapes = {port: tuple(map(int, example.shape)) for port, example in self.ports.items()}
        traced = next((shape[:1] for shape in shapes.values() if shape), ())
        if request.batch and traced:
            shapes |= {port: (request.batch, *s[1:]) for port, s in shapes.items() if s[:1] == traced}
        if request.length and (own := next((shape[1:2] for shape in shapes.values() if shape[1:]), ())):
            shapes |= {port: (s[0], request.length, *s[2:]) for port, s in shapes.items() if s[1:2] == own}
        return shapes | dict(request.input_shape)


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    parts = _parts(value)
    if parts is None:
        yield place, value
    for key, part in (parts or {}).items():
        yield from leaves(part, (*place, key))


def arrays(value: Any, place: Place = ()) -> list[tuple[Place, Any]]:
    return [(where, leaf) for where, leaf in leaves(value, place) if is_array(leaf)]


def with_arrays(
    value: Any, replacements: Iterator[Any], other: Callable[[Any], Any] = lambda leaf: leaf
) -> Any:
    """A copy of nested containers whose arrays are taken from `replacements`."""
    parts = _parts(value)
    if parts is None:
        return next(replacements) if is_array(value) else other(value)
    new = {key: with_arrays(part, replacements, other) for key, part in parts.items()}
    if isinstance(value, Mapping):
        return new
    if isinstance(value, tuple | list):
        return type(value)(*new.values()) if hasattr(value, "_fields") else type(value)(new.values())
    return dataclasses.replace(value, **{str(key): part for key, part in new.items()})


def port_names(places: Sequence[Place]) -> list[str]:
    """Such as "logits" or "states_0". A result that has no name is "output", or "output_0" of several."""
    names: dict[str, None] = {}
    for place in places:
        unnamed = not place or isinstance(place[0], int)
        name = "_".join(map(str, ("output", *place) if unnamed else place))
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


@contextmanager
def tracing(framework: str, fix: str) -> Iterator[None]:
    """Tracing runs the user's code inside a framework, so whatever goes wrong there is theirs to mend."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(f"{framework} cannot trace the model: {summary(error)}", fix) from error


def summary(error: BaseException) -> str:
    """The start of the innermost message: frameworks wrap it in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:2])[:400]}"


def _refuse_caches(argument: Any, name: str) -> None:
    for _, leaf in leaves(argument):
        if not is_array(leaf) and any(base.__name__.endswith("Cache") for base in type(leaf).__mro__):
            what = f"is a {type(leaf).__name__}, whose contents would be frozen into the compiled model"
            fix = "Use task='text-generation', or wrap the model so that it takes the cache as plain tensors."
            raise Refusal(what, fix, f"example input {name!r}")


def _own_copy(leaf: Any) -> Any:
    """Of an object with attributes. Functions, layers and modules are code, and stay."""
    is_data = hasattr(leaf, "__dict__") and not callable(leaf) and not inspect.ismodule(leaf)
    return copy.deepcopy(leaf) if is_data else leaf


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        keys = getattr(value, "_fields", None) or getattr(value, "__match_args__", ())
        return dict(zip(keys if len(keys) == len(value) else range(len(value)), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not is_array(value):
        return {item.name: getattr(value, item.name) for item in dataclasses.fields(value) if item.init}
    return None


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"input_{place}" for place in range(len(names), count))][:count]

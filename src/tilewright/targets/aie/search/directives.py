"""The user's pins on layers, from the `--directives` file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.errors import Problems, Refusal, suggest
from tilewright.hardware.aie.devices import Device
from tilewright.targets.aie.model.layer import Layer
from tilewright.targets.aie.placement import Spot
from tilewright.targets.aie.search.candidates import Option

SPLIT_KEYS = ("copies", "chains", "length", "firings")
_PLACE_KEYS = ("column", "row")


@dataclass(frozen=True)
class Directive:
    split: Mapping[str, int] = field(default_factory=dict)
    spot: Spot | None = None

    def narrow(self, options: Sequence[Option], where: str) -> Sequence[Option]:
        """The splits that obey. If there is none, the refusal gives the nearest values that exist."""
        agreed: list[str] = []
        for key, value in self.split.items():
            offered = sorted(
                {getattr(each.split, key) for each in options}, key=lambda each: (abs(each - value), each)
            )
            if value not in offered:
                given = f" with {' and '.join(agreed)}" if agreed else ""
                nearest = ", ".join(map(str, sorted(offered[:6])))
                raise Refusal(f"no split{given} has {key} = {value}", f"The nearest are {nearest}.", where)
            options = [each for each in options if getattr(each.split, key) == value]
            agreed.append(f"{key} = {value}")
        return options


def read_directives(
    data: Mapping[str, Any], layers: Sequence[Layer], device: Device, undecided: Collection[str] = ()
) -> dict[int, Directive]:
    """By the layer's position. A name pins every layer that comes from the model's layer of that name.

    The names in `undecided` may yet become layers, and so are no mistake.
    """
    problems = Problems()
    for key in sorted(data.keys() - {"layers", "precision"}):
        problems.add(f"has no section {key!r}", 'Write [layers."NAME"] for each layer.', "--directives")
    tables = data.get("layers", {})
    if not isinstance(tables, Mapping):
        raise Refusal("layers is not a table", 'Write [layers."NAME"] for each layer.', "--directives")
    found: dict[int, Directive] = {}
    for name, table in tables.items():
        named = [n for n, layer in enumerate(layers) if layer.name == name]
        named = named or [
            n for n, layer in enumerate(layers) if any(node.layer == name for node in layer.nodes)
        ]
        if not named and name not in undecided:
            choices = dict.fromkeys(layer.name for layer in layers)
            problems.add(
                f"no layer on the array is named {name!r}", suggest(str(name), choices), "--directives"
            )
        with problems.collect(str(name)):
            directive = _directive(table, device)
            found |= {n: directive if n == named[0] else Directive(directive.split) for n in named}
    problems.refuse_if_any()
    return found


def _directive(table: object, device: Device) -> Directive:
    if not isinstance(table, Mapping):
        raise Refusal("its directives are not a table", "Give keys such as length = 4.")
    problems = Problems()
    limits = {"column": range(device.columns), "row": range(device.rows)}
    for key, value in table.items():
        allowed = limits.get(key, range(1, 1 << 31))
        if key not in SPLIT_KEYS + _PLACE_KEYS:
            problems.add(f"there is no directive {key!r}", suggest(str(key), SPLIT_KEYS + _PLACE_KEYS))
        elif type(value) is not int or value not in allowed:
            upper = f"to {allowed[-1]}" if key in limits else "up"
            problems.add(f"{key} cannot be {value!r}", f"Give a whole number from {allowed[0]} {upper}.")
    if ("column" in table) != ("row" in table):
        problems.add("a place needs both column and row", "Give the other one too.")
    problems.refuse_if_any()
    spot = Spot(table["column"], table["row"]) if "row" in table else None
    return Directive({key: table[key] for key in SPLIT_KEYS if key in table}, spot)

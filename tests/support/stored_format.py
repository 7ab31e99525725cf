"""Every class that an artifact stores, as lines of text, so that a change to the format cannot go unseen."""

import enum

from msgspec import NODEFAULT, inspect

from tilewright.artifact import archive
from tilewright.ir import TensorType, ops, serialize
from tilewright.targets.aie import plan, schedule
from tilewright.targets.neuron import interface

MEMBERS = {
    "manifest": archive._Manifest,
    "graph": serialize._StoredGraph,
    "aie plan": plan.Plan,
    "aie turn": schedule._StoredTurn,
    "neuron plan": interface.Plan,
    **{f"op {name}": op for name, op in serialize.OPS.items() if not issubclass(op, ops.Constant)},
    "op Constant": TensorType,
    "op Parameter": serialize._Absent,
}


def stored_fields():
    """A class is described where it first occurs. Its name is not stored, and so is left out."""
    places = {}
    for name, kind in MEMBERS.items():
        yield from _lines(name, inspect.type_info(kind), places)


def _lines(path, kind, places):
    if isinstance(kind, inspect.DataclassType | inspect.NamedTupleType | inspect.EnumType):
        if (first := places.setdefault(kind.cls, path)) != path:
            yield f"{path}: as {first}"
        elif issubclass(kind.cls, enum.Enum):
            yield f"{path}: one of {[member.value for member in kind.cls]}"
        else:
            yield f"{path}: {'list' if isinstance(kind, inspect.NamedTupleType) else 'object'}"
            for field in kind.fields:
                yield from _lines(f"{path}.{field.name}", field.type, places)
                if field.default is not NODEFAULT:
                    yield f"{path}.{field.name} = {_shown(field.default)}"
    elif isinstance(kind, inspect.UnionType):
        for each in kind.types:
            yield from _lines(path, each, places)
    elif isinstance(kind, inspect.TupleType):
        for place, each in enumerate(kind.item_types):
            yield from _lines(f"{path}[{place}]", each, places)
    elif isinstance(kind, inspect.CollectionType):
        yield from _lines(f"{path}[]", kind.item_type, places)
    elif isinstance(kind, inspect.DictType):
        yield from _lines(f"{path}{{}}", kind.value_type, places)
    elif isinstance(kind, inspect.LiteralType):
        yield f"{path}: one of {list(kind.values)}"
    else:
        yield f"{path}: {type(kind).__name__.removesuffix('Type').lower()}"


def _shown(default):
    return repr(default.value if isinstance(default, enum.Enum) else default)

"""ONNX, with the operators of QONNX, ONNX Runtime and AMD Quark."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilewright.frontends.format import Format
from tilewright.frontends.request import Request
from tilewright.ir import Graph

# A protobuf has no signature, but a model starts with its IR version and then one of these fields.
_FIELDS_AFTER_VERSION = b"\x12\x1a\x22\x28\x32\x3a\x42\x72"


def _matches_file(path: Path, head: bytes) -> bool:
    starts_right = len(head) > 2 and head[0] == 0x08 and 3 <= head[1] < 0x40
    return starts_right and head[2] in _FIELDS_AFTER_VERSION


def _read(model: Any, request: Request) -> Graph:
    from tilewright.frontends.onnx import reader

    return reader.read_file(model, request) if isinstance(model, Path) else reader.read_proto(model, request)


def _operators() -> Mapping[str, Sequence[str]]:
    from tilewright.frontends.onnx.call import Family
    from tilewright.frontends.onnx.table import OPERATORS

    return {family.value: list(names) for family, names in OPERATORS.items() if family is not Family.PYTORCH}


FORMAT = Format(
    name="ONNX",
    read=_read,
    matches_file=_matches_file,
    matches_object=lambda model: (
        getattr(getattr(model, "DESCRIPTOR", None), "full_name", "") == "onnx.ModelProto"
    ),
    operators=_operators,
    order=50,
)

"""Keras, QKeras and HGQ2 models. Files are read from their configuration and weights, without Keras."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilewright.frontends.format import Format
from tilewright.frontends.request import Request
from tilewright.frontends.zipped import member_names
from tilewright.ir import Graph

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
WEIGHTS_MEMBER = "model.weights.h5"

_CONFIGURATION = re.compile(rb'(\xef\xbb\xbf)?\s*\{.*"class_name"\s*:', re.DOTALL)


def _matches(path: Path, head: bytes) -> bool:
    if path.is_dir():
        return (path / WEIGHTS_MEMBER).is_file()
    archived = {"config.json", "metadata.json"} <= set(member_names(path, head))
    return archived or head.startswith(HDF5_MAGIC) or bool(_CONFIGURATION.match(head))


def _read(model: Any, request: Request) -> Graph:
    from tilewright.frontends.keras import files, live, reader

    return reader.build(files.load(model), request) if isinstance(model, Path) else live.read(model, request)


def _operators() -> Mapping[str, Sequence[str]]:
    from tilewright.frontends.keras.table import LAYERS

    return {"Keras": list(LAYERS["keras"]), "QKeras": list(LAYERS["qkeras"]), "HGQ2": list(LAYERS["hgq"])}


FORMAT = Format(
    name="Keras",
    read=_read,
    matches_file=_matches,
    classes=("keras.src.layers.layer.Layer", "tf_keras.src.engine.base_layer.Layer"),
    operators=_operators,
    # A Keras model is also a module of its back end.
    order=-10,
)

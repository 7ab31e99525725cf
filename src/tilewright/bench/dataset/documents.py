"""Reads the dataset's YAML and JSON files, and holds them to their schemas."""

import copy
import json
import re
from functools import cache, lru_cache
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from tilewright import limits
from tilewright.errors import Problem, Refusal
from tilewright.files import open_file

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

FORMAT_VERSION = 1
_LARGEST_DOCUMENT = 1 << 20
_REMEMBERED_DOCUMENTS = 1 << 13
"""A few times the number in the shipped dataset."""


class _Loader(yaml.SafeLoader):
    """Refuses what YAML would otherwise take silently or at great cost."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError(f"line {self.line + 1} has an alias")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.YAMLError(f"a key is repeated in the mapping at line {node.start_mark.line + 1}")
        return mapping


# YAML 1.1 reads 1e-3 as text, which nobody who writes a tolerance means.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[0-9]+e[-+][0-9]+$"), list("-+0123456789")
)


def read_document(path: Path, schema: str) -> dict[str, Any]:
    where = str(path)
    with open_file(path) as stream:
        content = stream.read(_LARGEST_DOCUMENT + 1)
    limits.require_within(len(content), _LARGEST_DOCUMENT, "bytes or more", where)
    return copy.deepcopy(_checked(content, path, schema))


@lru_cache(maxsize=_REMEMBERED_DOCUMENTS)
def _checked(content: bytes, path: Path, schema: str) -> dict[str, Any]:
    """A command asks for each result many times, and the schema costs far more than the reading."""
    where = str(path)
    try:
        document = json.loads(content) if path.suffix == ".json" else yaml.load(content, _Loader)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise Refusal(f"cannot be parsed ({' '.join(str(error).split())})", "Correct it.", where) from error
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        what = f"has format {version}, and this release reads up to {FORMAT_VERSION}"
        raise Refusal(what, "Upgrade Tilewright.", where)
    if errors := sorted(_validator(schema).iter_errors(document), key=lambda error: error.json_path):
        raise Refusal(
            Problem(
                error.message,
                where=f"{where}, field {'.'.join(map(str, error.path))}" if error.path else where,
            )
            for error in errors
        )
    return dict(document)


def to_yaml(document: dict[str, Any]) -> str:
    return yaml.safe_dump(document, sort_keys=False, width=110, allow_unicode=True)


@cache
def _validator(name: str) -> "Validator":
    # Slow to import, and the process of each entry reads no document.
    import jsonschema
    import referencing

    files = (resources.files("tilewright.bench") / "schemas").iterdir()
    schemas = {file.name: json.loads(file.read_text()) for file in files}
    registry: referencing.Registry[Any] = referencing.Registry().with_contents(schemas.items())
    return jsonschema.Draft202012Validator(schemas[f"{name}.json"], registry=registry)

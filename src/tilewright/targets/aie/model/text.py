"""Users' text in C++. Whatever a name holds, it cannot alter the code around it."""

import json
import re
from collections.abc import Iterable

_LONGEST_NAME = 32
_LONGEST_QUOTE = 200


def identifier(position: int, name: str) -> str:
    """A name for a layer. Its position makes it unique, and keeps it from being a keyword or a macro."""
    words = "_".join(re.findall("[A-Za-z0-9]+", name))[:_LONGEST_NAME].rstrip("_")
    return f"layer{position}_{words}" if words else f"layer{position}"


def quoted(text: str) -> str:
    """For a // comment: printable ASCII on one line, which ends in a quote and so never in a backslash."""
    return json.dumps(text[:_LONGEST_QUOTE]).replace("\x7f", "\\u007f").replace("??", "?\\u003f")


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]

"""Turns users' names, which may be any text, into identifiers and comments."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable

_LONGEST_NAME = 32
_LONGEST_COMMENT = 90


def as_comment(text: str) -> str:
    """Any text, as one line of printable ASCII."""
    shown = "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in text)
    return shown if len(shown) <= _LONGEST_COMMENT else "..." + shown[-_LONGEST_COMMENT:]


class Names:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*reserved, *keyword.kwlist}
        self._counts: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        words = re.findall(r"[a-z0-9]+", wanted.lower())
        while len(words) > 1 and len("_".join(words)) > _LONGEST_NAME:
            words.pop(0)
        name = stem = "_".join(words if words and words[0][0].isalpha() else ["t", *words])[:_LONGEST_NAME]
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem] + 1}"
        self._taken.add(name)
        return name

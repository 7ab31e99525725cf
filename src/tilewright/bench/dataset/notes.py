"""What a run of a written kernel found about its source lines."""

from pathlib import Path
from typing import Literal

import msgspec

from tilewright.errors import Refusal

NOTES_FILE = "lines.json"

Kind = Literal["roofline", "waits", "small DMAs", "short runs", "idle partitions", "spills", "repeated loads"]


class Line(msgspec.Struct, frozen=True, array_like=True):
    """What one line cost one unit, averaged over the cores."""

    where: str
    text: str
    unit: str
    instructions: int
    busy_us: float


class Advice(msgspec.Struct, frozen=True):
    kind: Kind
    time_us: float
    """The time at stake. Engines overlap, so a change may gain less."""
    what: str
    fix: str = ""
    where: str = ""
    """Empty for the kernel as a whole."""
    text: str = ""


class Notes(msgspec.Struct, frozen=True):
    lines: tuple[Line, ...] = ()
    advice: tuple[Advice, ...] = ()


def read_notes(folder: Path) -> Notes:
    """Empty for a result that has none."""
    path = folder / NOTES_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=Notes) if path.is_file() else Notes()
    except msgspec.DecodeError as error:
        raise Refusal(f"cannot be parsed ({error})", "Run the entry with --force.", str(path)) from error

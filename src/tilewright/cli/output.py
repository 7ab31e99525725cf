"""Standard output: text, tables and JSON."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.cli.terminal import printable, undisturbed

if TYPE_CHECKING:
    from tilewright.hardware.profile import Profile

# In a pipe a row stays on one line, so that it can be searched.
_PIPE_WIDTH = 10_000


def print_text(text: str = "", end: str = "\n", keep: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    with undisturbed():
        print(printable(text, keep).encode(encoding, "backslashreplace").decode(encoding), end=end)


def print_json(data: object) -> None:
    import msgspec

    # JSON has no NaN or infinity; they become null.
    plain = json.loads(json.dumps(msgspec.to_builtins(data)), parse_constant=lambda _: None)
    with undisturbed():
        print(json.dumps(plain, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Aligned columns. Without `columns` there is no header, which suits pairs of a label and a value."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[Text(printable(str(cell))) for cell in row] for row in rows]
    if not cells:
        return
    table = Table(box=None, show_header=bool(columns), padding=(0, 0, 0, 2))
    for column in columns or [""] * len(cells[0]):
        table.add_column(Text(column), overflow="fold")
    for row in cells:
        table.add_row(*row)
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        if title:
            console.print(Text(f"\n{printable(title)}", style="bold"))
        console.print(table)
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    with undisturbed():
        print(text.encode(console.encoding, "backslashreplace").decode(console.encoding))


def print_profile(profile: "Profile") -> None:
    origin = {"model": "modelled, not measured"}.get(profile.source, f"from the {profile.source}")
    print_text(f"Timing of one call on {profile.target} ({origin})")
    print_table((), profile.headline())
    for table in profile.tables():
        print_table(table.columns, table.rows, table.title)
    for warning in profile.warnings:
        print_text(f"\nWarning: {warning}")


def command_line(*words: object) -> str:
    """A command that can be pasted into a shell, whatever its file names hold."""
    texts = (f"./{x}" if isinstance(x, Path) and str(x).startswith("-") else str(x) for x in words)
    return shlex.join(["tilewright", *texts])

"""What the user says of their data: which columns are inputs or labels, and whether there is a header."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.errors import Problems, Refusal, suggest
from tilewright.options import split_list

Column: TypeAlias = str | int | None
Columns: TypeAlias = str | Iterable[str | int] | None


@dataclass(frozen=True)
class Layout:
    """Each field is named as its flag. A column is a table's column, or a named array of a file or a dict."""

    columns: tuple[str, ...] | None = None
    header: bool | None = None
    label_column: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """Every column that the user named, with the label's last."""
        return (*(self.columns or ()), *([] if self.label_column is None else [self.label_column]))

    def require_among(self, found: Sequence[str], where: str) -> None:
        problems = Problems()
        for name in self.names:
            if name not in found:
                problems.add(f"has no column or array {name!r}", suggest(name, found), where)
            elif found.count(name) > 1:
                problems.add(f"has several columns called {name!r}", "Give each a name of its own.", where)
        problems.refuse_if_any()

    def require_no_names(self, where: str) -> None:
        if self.names:
            flag = "--columns" if self.columns else "--label-column"
            fix = f"Leave out {flag}, or give a table or a file of named arrays."
            raise Refusal("is one array, with no named columns", fix, where)


@dataclass(frozen=True)
class Described:
    """Data in any form, with its layout. It can go wherever the data can."""

    data: object
    layout: Layout


def described(
    data: object, columns: Columns = None, header: bool | None = None, label_column: Column = None
) -> object:
    """`data` with the keywords that every public function takes beside it."""
    if columns is None and header is None and label_column is None:
        return data
    if data is None:
        flag = (
            "--columns" if columns is not None else "--header" if label_column is None else "--label-column"
        )
        raise Refusal("describes data, and none was given", "Give the data too, or leave it out.", flag)
    if header not in (None, True, False):
        raise Refusal(f"cannot be {header!r}", "Give True or False.", "--header")
    label = None if label_column is None else str(label_column)
    names = None if columns is None else _names(columns)
    if names and label in names:
        raise Refusal(f"{label!r} is also the label column", "Name it only once.", "--columns")
    return Described(data, Layout(names, None if header is None else bool(header), label))


def _names(columns: str | Iterable[str | int]) -> tuple[str, ...]:
    if isinstance(columns, str):
        columns = split_list(columns)
    names = tuple(map(str, columns)) if isinstance(columns, Iterable) else ()
    if not names or not all(names):
        raise Refusal("needs a list of names", "Give them in the model's order, as in a,b,c.", "--columns")
    return names

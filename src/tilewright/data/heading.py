"""From the first rows of a CSV file: where the samples start, and which columns hold what.

The model says how many values a sample has, which settles most doubts. The rest get a warning or a refusal
that names the flag that settles them.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.data import cells
from tilewright.data.layout import Layout
from tilewright.errors import Refusal

_log = logging.getLogger(__name__)

SAY_WHICH = "Pass --header if it holds the columns' names, or --no-header if it is a sample."
CHOOSE_COLUMNS = "Name a label with --label-column, or the model's inputs with --columns."


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without spaces around them, or empty ones at the end."""
    length: int
    """With the empty ones."""


@dataclass(frozen=True)
class Plan:
    first: int
    """The place of the first sample among the rows."""
    length: int
    """The cells on each row."""
    inputs: Sequence[int]
    label: int | None
    has_header: bool


def plan(rows: Sequence[Row], width: int, layout: Layout, where: str) -> Plan:
    """For samples of `width` values."""
    return _Planner(rows, width, layout, where).plan()


def names_in(row: Row) -> list[str]:
    """NumPy writes its header as a comment."""
    first, *others = row.cells
    return others if first == "#" and len(others) > 1 else [first.removeprefix("# "), *others]


class _Planner:
    def __init__(self, rows: Sequence[Row], width: int, layout: Layout, where: str) -> None:
        self.rows, self.width, self.layout, self.where = rows, width, layout, where
        self.needed = width + (layout.label_column is not None)

    def plan(self) -> Plan:
        header, first = self._header()
        body = self.rows[first:]
        if not body:
            fix = f"Give {self.width} plain numbers on each row, with no units."
            raise Refusal("has no rows of numbers", fix, self.where)
        names = None if header is None else self._names(header, body)
        length = len(names) if names and self.layout.names else len(body[0].cells)
        places = self._places(names, length)
        label = None if self.layout.label_column is None else places.pop()
        if self.layout.columns is None:
            places = self._without_index([n for n in range(length) if n != label], names, body)
        if header is None and self.layout.header is None:
            first += self._numbers_are_header(body, places)
        return Plan(first, length, places, label, header is not None)

    def _header(self) -> tuple[Row | None, int]:
        """The header, and the place of the first row after it and after any titles and units."""
        header: Row | None = None
        for place, row in enumerate(self.rows):
            if self._names_the_columns(row) and not (header and self._names_the_columns(header)):
                header = row
            elif self._is_title(row):
                continue
            elif self.layout.header is False:
                return None, place
            elif header is None and (self.layout.header or self._is_text(row)):
                header = row
                if self.layout.header is None and cells.are_quantities(row.cells):
                    _log.warning("%s is taken as a header. %s", self._at(row), SAY_WHICH)
            elif not self._is_text(row) or any(map(cells.starts_as_number, row.cells)):
                return header, place
            elif header and not self._names_the_columns(header):
                header = row
        return header, len(self.rows)

    def _names_the_columns(self, row: Row) -> bool:
        names, layout = self.layout.names, self.layout
        if layout.header is False or not names or not set(names) <= set(names_in(row)):
            return False
        return bool(layout.header) or not all(_position(name, len(row.cells)) is not None for name in names)

    def _is_title(self, row: Row) -> bool:
        numbers = sum(bool(cells.is_number(cell)) for cell in row.cells)
        return len(row.cells) < self.needed and not cells.is_number(row.cells[0]) and numbers <= 1

    def _is_text(self, row: Row) -> bool:
        """An index may have any title, or none."""
        return cells.are_names(row.cells[len(row.cells) > self.needed :])

    def _names(self, header: Row, body: Sequence[Row]) -> list[str]:
        names, length = names_in(header), len(body[0].cells)
        column = [row.cells[0] for row in body]
        # R gives the column of row names no title.
        if len(names) + 1 == length and (cells.counts_rows(column) or cells.are_names(column)):
            return ["", *names]
        return names

    def _places(self, names: list[str] | None, length: int) -> list[int]:
        """Of the columns that the user named. Numbers count from 1, unless the header has one of them."""
        wanted = self.layout.names
        positions = [_position(name, length) for name in wanted]
        if names and (None in positions or set(wanted) & set(names)):
            self.layout.require_among(names, self.where)
            return [names.index(name) for name in wanted]
        if None in positions:
            name = wanted[positions.index(None)]
            fix = f"Pass --header if it has one, or else number the columns from 1 to {length}."
            raise Refusal(f"has no header that names a column {name!r}", fix, self.where)
        return [position for position in positions if position is not None]

    def _without_index(self, places: list[int], names: list[str] | None, body: Sequence[Row]) -> list[int]:
        column = [row.cells[places[0]] for row in body if len(row.cells) > places[0]] if places else []
        title = names[places[0]] if names and places and len(names) > places[-1] else None
        if len(places) == self.width + 1 and title is not None and cells.is_index_title(title):
            _log.warning("%s: the first column is taken as an index and left out", self.where)
            return places[1:]
        if len(places) == self.width + 1 and names is None and self._counts(column):
            _log.warning(
                "%s: the first column counts up, so it is taken as an index and left out. If it is a value, "
                "name the label with --label-column (the last column is %d), or the inputs with --columns.",
                *(self.where, len(body[0].cells)),
            )
            return places[1:]
        if len(places) != self.width:
            besides = "" if self.layout.label_column is None else " beside its label"
            what = f"has {len(places)} values{besides}, but the input takes {self.width}"
            fix = CHOOSE_COLUMNS if len(places) > self.width else "Give one whole sample on each row."
            raise Refusal(what, fix, self._at(body[0]))
        if title is not None and cells.is_surely_index(title, column):
            what = f"has an index and {self.width - 1} values on each row, but the input takes {self.width}"
            fix = "Add the missing column, or name the inputs with --columns if the first is one."
            raise Refusal(what, fix, self.where)
        return places

    def _counts(self, column: list[str]) -> bool:
        """Above an index there may be the empty corner of a header of numbers."""
        return cells.counts_rows(column) or (column[0] == "" and len(column) > 1)

    def _numbers_are_header(self, body: Sequence[Row], places: Sequence[int]) -> bool:
        first, *rest = ([row.cells[n] for n in places if n < len(row.cells)] for row in body)
        where = self._at(body[0])
        if rest and first == [str(n) for n in range(self.width)]:
            # A table library numbers the columns that have no names.
            whole = all(cells.is_whole(cell) for row in rest for cell in row)
            if body[0].cells[0] and (self.width < 4 or whole):
                raise Refusal("may be column numbers or a sample", SAY_WHICH, where)
            _log.warning("%s is taken as column numbers and left out. %s", where, SAY_WHICH)
            return True
        if rest and not body[0].cells[0] and 0 not in places and all(row.cells[0] for row in body[1:]):
            raise Refusal("may be a header, as its first cell is empty", SAY_WHICH, where)
        if cells.may_be_header(first, rest):
            _log.warning("%s is taken as a sample, but is unlike the rows below it. %s", where, SAY_WHICH)
        return False

    def _at(self, row: Row) -> str:
        return f"{self.where}, line {row.line}"


def _position(name: str, length: int) -> int | None:
    return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= length else None

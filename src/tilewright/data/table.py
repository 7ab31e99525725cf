"""Reads a CSV file with one sample per row, as people and spreadsheets save it."""

import csv
import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np

from tilewright.data import cells, heading
from tilewright.data.arrays import Data, Opener, Spool, StoredArray
from tilewright.data.bulk import plain_rows
from tilewright.data.heading import Plan, Row
from tilewright.data.layout import Layout
from tilewright.data.text import Text
from tilewright.errors import Refusal

_DELIMITERS = ",;\t| "
_RAREST_FIRST = "\t;|, "
_SAMPLED_LINES = 200
_VALUES_PER_BLOCK = 1 << 16
_FEWEST_BULK_CHARACTERS = 200
"""In each column of a block. Arrow takes as long to set a column up as we take to read so many."""
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}


def read_table(
    stream: IO[bytes], width: int, layout: Layout, where: str, stack: ExitStack
) -> tuple[StoredArray, Opener | None]:
    """Rows of `width` numbers as float64, and the label column if the layout names one."""
    if layout.columns and len(layout.columns) != width:
        what = f"names {len(layout.columns)} columns, but the model takes {width} values"
        raise Refusal(what, "Name one column for each value, in the model's order.", "--columns")
    table = _Table(width, layout, where, stack)
    try:
        table.parse(Text(stream, where))
    except csv.Error as error:
        raise Refusal(f"is not a readable table ({error})", "Save it as CSV in UTF-8.", where) from error
    return table.values.array(), None if layout.label_column is None else table.open_labels


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that are not blank. A `Text` knows their line numbers, as it may skip whole blocks."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for raw in reader:
        kept = [cell.strip() for cell in raw]
        while kept and not kept[-1]:
            kept.pop()
        if kept:
            yield Row(lines.line if isinstance(lines, Text) else reader.line_num, kept, len(raw))


class _Table:
    def __init__(self, width: int, layout: Layout, where: str, stack: ExitStack) -> None:
        self.width, self.layout, self.where = width, layout, where
        self.values = Spool(stack.enter_context(tempfile.TemporaryFile()), where)  # noqa: SIM115
        self.labels = Spool(stack.enter_context(tempfile.TemporaryFile()), where)  # noqa: SIM115
        self.first_bad_label: tuple[int, str] | None = None
        self.delimiter = ","
        self.first_with_mark: dict[str, tuple[int, str]] = {}
        self.mark_is_decimal = False

    def parse(self, text: Text) -> None:
        sample = text.peek(_SAMPLED_LINES)
        candidates = _RAREST_FIRST if self.layout.names else _DELIMITERS
        self.delimiter = max(candidates, key=lambda delimiter: self._fit(sample, delimiter))
        rows = _rows(text, self.delimiter)
        start = list(itertools.islice(rows, _SAMPLED_LINES))
        plan = heading.plan(start, self.width, self.layout, self.where)
        self._add_rows(start[plan.first :], plan, start[plan.first])
        for block in text.blocks():
            if not self._add_in_bulk(block, text, plan):
                text.split(block)
            while text.waiting:
                count = min(len(text.waiting), 1 + _VALUES_PER_BLOCK // plan.length)
                self._add_rows(list(itertools.islice(rows, count)), plan)
        self._check_marks()

    def _add_rows(self, rows: list[Row], plan: Plan, first: Row | None = None) -> None:
        text = "\n".join(self._numbers(row, plan, row is first) for row in rows)
        self.values.append(np.array(text.replace(",", ".").split(), np.float64).reshape(-1, self.width))
        if plan.label is not None:
            found = ((row.cells[plan.label] if plan.label < len(row.cells) else "", row.line) for row in rows)
            self.labels.append(np.array([self._label(*label) for label in found]))

    def _add_in_bulk(self, block: str, text: Text, plan: Plan) -> bool:
        """Takes a block whose rows are all plain. Any other is read row by row, which names what is wrong."""
        if len(block) < _FEWEST_BULK_CHARACTERS * plan.length or not (
            found := plain_rows(block, plan, self.delimiter, self._settled_mark())
        ):
            return False
        values, labels = found
        self.values.append(values)
        if plan.label is not None:
            self.labels.append(np.array(list(map(self._label, labels, itertools.count(text.line + 1)))))
        text.line += len(values)
        return True

    def open_labels(self) -> Data:
        if self.first_bad_label:
            line, cell = self.first_bad_label
            fix = "Give each class as its number among the model's outputs, from 0."
            raise Refusal(f"the label is {cell[:40]!r}, not a number", fix, self._at(line))
        return self.labels.array()

    def _fit(self, sample: list[str], delimiter: str) -> tuple[int, int, int]:
        """Ranks a delimiter by the rows of numbers that it yields, those of the wanted width first."""
        try:
            rows = list(_rows(sample, delimiter))
        except csv.Error:
            return -1, -1, -1
        numbers = [sum(bool(cells.is_number(cell)) for cell in row.cells) for row in rows]
        if names := set(self.layout.names):
            # The columns that are left out may hold any text.
            named = any(names <= set(heading.names_in(row)) for row in rows)
            is_present = any(len(row.cells) > 1 for row in rows)
            lengths = {row.length for row, count in zip(rows, numbers, strict=True) if count}
            usable = sum(count >= self.width for count in numbers)
            return named and (is_present or len(names) == 1), usable, is_present - len(lengths)
        widths = [count for count, row in zip(numbers, rows, strict=True) if count == len(row.cells)]
        # In a single column a comma may be either; taking it for a delimiter leads to a refusal, not a guess.
        is_present = any(len(row.cells) > 1 for row in rows)
        exact = widths.count(self.width) if is_present or not any("," in line for line in sample) else 0
        return exact, len(widths) * is_present, sum(numbers)

    def _numbers(self, row: Row, plan: Plan, is_first: bool) -> str:
        """The row's inputs, one to a line, once they are known to be numbers."""
        if not len(row.cells) <= plan.length <= row.length:
            what = f"has {len(row.cells)} values, but the table has {plan.length} columns"
            raise Refusal(what, "Give one whole sample on each row.", self._at(row.line))
        padded = row.cells + [""] * (plan.length - len(row.cells))
        chosen = [padded[place] for place in plan.inputs]
        text = "\n".join(chosen)
        if not cells.are_numbers(text) or text.count("\n") != self.width - 1:
            place = next(place for place in plan.inputs if not cells.is_number(padded[place]))
            fix = "Write plain numbers, with no units or thousands separators."
            if is_first and not plan.has_header:
                fix += " If this row holds the columns' names, pass --header."
            raise Refusal(
                f"value {place + 1} is {padded[place][:40]!r}, not a number", fix, self._at(row.line)
            )
        for mark in ".,":
            if mark in text and not (self.mark_is_decimal and mark in self.first_with_mark):
                marked = [cell for cell in chosen if mark in cell]
                self.first_with_mark.setdefault(mark, (row.line, marked[0]))
                self.mark_is_decimal |= not all(map(cells.may_be_thousands, marked))
        return text

    def _label(self, cell: str, line: int) -> float:
        """Only task metrics need numbers here, so other text is refused when they ask."""
        value = cells.number(cell) if cells.is_number(cell) else _TRUTH_VALUES.get(cell.lower(), math.nan)
        if math.isnan(value) and not self.first_bad_label:
            self.first_bad_label = line, cell
        return value

    @property
    def _usual_mark(self) -> str:
        return "," if self.delimiter == ";" else "."

    def _settled_mark(self) -> str | None:
        """The decimal mark, if no more numbers with it could change what `_check_marks` finds."""
        marks = [mark for mark in self.first_with_mark if self.mark_is_decimal or mark == self._usual_mark]
        return marks[0] if marks else None

    def _check_marks(self) -> None:
        mixed = len(self.first_with_mark) > 1
        for mark, (line, cell) in self.first_with_mark.items():
            if mark != self._usual_mark and (mixed or not self.mark_is_decimal):
                fix = "Use one decimal mark throughout, and no thousands separators."
                what = f"the {mark!r} in {cell!r} may mark decimals or thousands"
                raise Refusal(what, fix, self._at(line))

    def _at(self, line: int) -> str:
        return f"{self.where}, line {line}"

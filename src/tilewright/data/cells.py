"""What the cells of a CSV file look like: numbers, names, an index, or a header made of numbers."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

Cells: TypeAlias = Sequence[str]

_NUMBER = r"[-+]?(?:(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?)"
_NO_VALUE = r"[-+]?nan|n/?a|null|none|true|false|#\S+"

is_number = re.compile(_NUMBER, re.IGNORECASE).fullmatch
are_numbers = re.compile(rf"{_NUMBER}(?:\n{_NUMBER})*+", re.IGNORECASE).fullmatch
"""Of cells that are joined by line feeds."""
is_whole = re.compile(r"[-+]?[0-9]+").fullmatch
may_be_thousands = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch
starts_as_number = re.compile(r"\W*[0-9]").match
_is_meant_as_value = re.compile(rf"\W*[0-9][\W0-9]*|[-?]*|{_NUMBER}|{_NO_VALUE}", re.IGNORECASE).fullmatch
_is_quantity = re.compile(rf"\W*{_NUMBER}\s*[^0-9]+", re.IGNORECASE).fullmatch

_NO_TITLES = ("", "unnamed: 0")
_INDEX_TITLES = (*_NO_TITLES, "id", "idx", "index", "row")
_ROWS_THAT_SHOW_A_PATTERN = 3
"""Two numbers always lie on a line; three seldom do by chance."""


def number(cell: str) -> float:
    return float(cell.replace(",", "."))


def are_names(cells: Cells) -> bool:
    """A name is no number, sum of money or date, and no way to write a missing value."""
    return not any(map(_is_meant_as_value, cells))


def are_quantities(cells: Cells) -> bool:
    """Cells such as `400nm`, which may be names, or values with their units."""
    return all(map(_is_quantity, cells))


def counts_rows(column: Cells) -> bool:
    counts = any(list(column) == [str(first + n) for n in range(len(column))] for first in (0, 1))
    return counts and len(column) >= _ROWS_THAT_SHOW_A_PATTERN


def is_index_title(title: str) -> bool:
    return title.lower() in _INDEX_TITLES


def is_surely_index(title: str, column: Cells) -> bool:
    """Whether a column is an index even though the model needs that many values."""
    if title.lower() == "row":  # As often a coordinate.
        return counts_rows(column)
    identifies = all(map(is_whole, column)) and len(set(column)) == len(column)
    return title.lower() in _NO_TITLES or (is_index_title(title) and identifies)


def may_be_header(first: Cells, rest: Sequence[Cells]) -> bool:
    """Whether a first row of numbers, such as wavelengths or years, is unlike the rows below it."""
    below = [row for row in rest if len(row) == len(first) and are_numbers("\n".join(row))]
    if not below or len(set(first)) < len(first) or not are_numbers("\n".join(first)):
        return False
    fractional = np.array([[not is_whole(cell) for cell in row] for row in below])
    if all(map(is_whole, first)) and fractional.mean() > 0.5 and len(first) > 1:
        return True
    top, values = np.array(list(map(number, first))), np.array([list(map(number, row)) for row in below])
    if not np.isfinite(top).all() or not np.isfinite(values).all():
        return False
    if _is_evenly_spaced(top) and not _is_evenly_spaced(values[0]):
        return True
    low, high = values.min(0), values.max(0)
    apart = (top < 2 * low - high) | (top > 2 * high - low)
    return len(below) >= _ROWS_THAT_SHOW_A_PATTERN and bool(apart.mean() > 0.5)


def _is_evenly_spaced(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(values) >= _ROWS_THAT_SHOW_A_PATTERN and np.allclose(steps, steps[0], rtol=0.01, atol=0)

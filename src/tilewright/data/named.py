"""Finds a model's inputs among named arrays: those of a file or a dict, or the columns of a typed table."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilewright.data import cells
from tilewright.data.arrays import Data, LazyArray, Opener, flat_rows
from tilewright.data.heading import CHOOSE_COLUMNS
from tilewright.data.layout import Layout
from tilewright.errors import Problems, Refusal, listed, suggest
from tilewright.ir import Array, Shape

_log = logging.getLogger(__name__)

_NUMPY_DEFAULT_KEY = "arr_0"
_SHOWN_COLUMNS = 8


@dataclass(frozen=True)
class Dataset:
    inputs: dict[str, Data]
    labels: Opener | None = None


@dataclass(frozen=True)
class NamedArrays:
    arrays: Mapping[str, Opener]
    where: str = ""
    is_table: bool = False
    """Whether the arrays are columns, which in their order make a sample unless the user names some."""
    index: tuple[str, ...] = ()
    """The columns that the table itself calls its index, which are read only if they are named."""
    names_are_paths: bool = False
    """Whether the names were chosen with no model in mind, so that a lone array may have any."""

    def select(self, samples: Mapping[str, Shape], layout: Layout) -> Dataset:
        """`samples` has the shape of one sample of each input."""
        layout.require_among(list(self.arrays), self.where or "the data")
        labels = None if layout.label_column is None else self.arrays[layout.label_column]
        keys = layout.columns or self._usual_keys(samples, layout)
        chosen = [self.arrays[key]() for key in keys]
        pairs = zip(chosen, samples.values(), strict=False)
        if len(keys) == len(samples) and not (self.is_table and any(_is_flattened(*pair) for pair in pairs)):
            return Dataset(dict(zip(samples, chosen, strict=True)), labels)
        return Dataset(split(self._side_by_side(keys, chosen, samples), samples), labels)

    def _usual_keys(self, samples: Mapping[str, Shape], layout: Layout) -> list[str]:
        keys = [key for key in self.arrays if key not in (layout.label_column, *self.index)]
        # A table of x, y and z is no table for the input "x" alone.
        is_one_sample = self.is_table and len(samples) == 1 and len(keys) == _width(samples)
        if all(name in keys for name in samples) and not is_one_sample:
            return list(samples)
        if len(samples) == 1 and self.is_table:
            if len(keys) == _width(samples) + 1 and cells.is_index_title(keys[0]):
                _log.warning("%s: the column %r is taken as an index and left out", self.where, keys[0])
                return keys[1:]
            return keys
        is_unnamed = self.names_are_paths or keys == [_NUMPY_DEFAULT_KEY]
        if len(keys) == len(samples) == 1 and (is_unnamed or layout.names):
            return keys
        problems, unused = Problems(), [key for key in keys if key not in samples]
        for name in samples:
            if name not in keys:
                fix = f"Name the one that holds it with --columns. {suggest(name, unused)}"
                problems.add(
                    f"there is no array for the input {name!r}", fix if unused else "Add it.", self.where
                )
        raise Refusal(problems.found)

    def _side_by_side(self, keys: Sequence[str], parts: Sequence[Data], samples: Mapping[str, Shape]) -> Data:
        width, shown = sum(math.prod(part.shape[1:]) for part in parts), listed(keys, _SHOWN_COLUMNS)
        if width != _width(samples):
            what = (
                f"the columns {shown} have {width} values on each row, but the model takes {_width(samples)}"
            )
            raise Refusal(what, CHOOSE_COLUMNS, self.where)
        if len({part.shape[:1] for part in parts}) > 1 or any(
            len(part.shape) not in (1, 2) for part in parts
        ):
            fix = "Give columns of one length, or one array for each input."
            raise Refusal(f"{shown} cannot stand side by side", fix, self.where)

        def fetch(start: int, stop: int) -> Array:
            return np.concatenate([flat_rows(part, start, stop) for part in parts], axis=1)

        return LazyArray((parts[0].shape[0], width), np.result_type(*{part.dtype for part in parts}), fetch)


def split(table: Data, samples: Mapping[str, Shape]) -> dict[str, Data]:
    """Rows of values, shared out among the inputs in their order."""

    def fetch(columns: slice, start: int, stop: int) -> Array:
        return flat_rows(table, start, stop)[:, columns]

    inputs: dict[str, Data] = {}
    first = 0
    for name, sample in samples.items():
        columns = slice(first, first + math.prod(sample))
        inputs[name] = LazyArray((table.shape[0], *sample), table.dtype, partial(fetch, columns))
        first = columns.stop
    return inputs


def _is_flattened(column: Data, sample: Shape) -> bool:
    return len(column.shape) <= 2 and column.shape[1:] != sample


def _width(samples: Mapping[str, Shape]) -> int:
    return sum(map(math.prod, samples.values()))

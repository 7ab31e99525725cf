"""Reads labels that are kept apart from their data."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from tilewright.data.arrays import as_array, in_memory
from tilewright.data.layout import Layout
from tilewright.data.named import NamedArrays
from tilewright.data.sources import open_arrays
from tilewright.data.table import read_table
from tilewright.errors import Refusal, listed
from tilewright.files import open_file
from tilewright.ir import Array

_log = logging.getLogger(__name__)

_SHOWN_NAMES = 8


def read_labels(
    labels: object, column: str | None, samples: int, widths: Mapping[str, int]
) -> Array | dict[str, Array]:
    """One array, or one for each output that the labels name. `widths` has each output's values a sample."""
    with ExitStack() as stack:
        if isinstance(labels, Mapping):
            arrays = {str(key): partial(as_array, values, "--labels") for key, values in labels.items()}
            return _chosen(NamedArrays(arrays, "--labels"), column, widths)
        if not isinstance(labels, str | os.PathLike):
            return as_array(labels, "--labels")
        stream = stack.enter_context(open_file(labels))
        found = open_arrays(stream, Path(labels), stack)
        if found is None:
            return _from_table(stream, column, samples, widths, os.fspath(labels), stack)
        return _chosen(found, column, widths) if isinstance(found, NamedArrays) else in_memory(found)


def _chosen(found: NamedArrays, column: str | None, widths: Mapping[str, int]) -> Array | dict[str, Array]:
    names = [name for name in found.arrays if name not in found.index]
    if column is not None:
        Layout(label_column=column).require_among(list(found.arrays), found.where)
        return in_memory(found.arrays[column]())
    if by_output := {name: in_memory(found.arrays[name]()) for name in widths if name in names}:
        return by_output
    if len(names) != 1:
        fix = "Name the one that holds the labels with --label-column."
        raise Refusal(f"holds {listed(names, _SHOWN_NAMES) or 'nothing'}", fix, found.where)
    return in_memory(found.arrays[names[0]]())


def _from_table(
    stream: IO[bytes],
    column: str | None,
    samples: int,
    widths: Mapping[str, int],
    where: str,
    stack: ExitStack,
) -> Array:
    """A row holds a class, or is one-hot. The number of samples tells whether the first is a header."""

    def read(width: int, header: bool) -> Array:
        stream.seek(0)
        layout = Layout(None if column is None else (column,), header)
        return in_memory(read_table(stream, width, layout, where, stack)[0])

    problems = []
    for width in dict.fromkeys([1, *widths.values()]):
        try:
            table = read(width, header=False)
        except Refusal:
            try:
                return read(width, header=True)
            except Refusal as refusal:
                problems.append(refusal.problems[0])
                continue
        if len(table) == samples + 1:
            _log.warning("%s has one row more than the data, so its first is taken as a header", where)
            return table[1:]
        return table
    fix = "Give each class as a number on a row of its own, or name their column with --label-column."
    raise Refusal(problems[0].what, fix, problems[0].where)

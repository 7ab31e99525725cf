"""Reads the datasets of an HDF5 file, a block of rows at a time."""

from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import h5py

from tilewright.data.arrays import Data, LazyArray, as_array, damaged
from tilewright.data.named import NamedArrays
from tilewright.errors import Refusal
from tilewright.ir import Array

_H5PY_ERRORS = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError)


def open_hdf5(stream: IO[bytes], where: str, stack: ExitStack) -> NamedArrays:
    """Datasets go by their paths, and the fields of a compound one by `path/field`, or alone if it is all."""
    datasets: dict[str, Any] = {}

    def visit(path: str, item: Any) -> None:
        if "pandas_type" in item.attrs:
            raise Refusal(
                "holds a table in the private layout of pandas", "Save it with to_parquet().", where
            )
        if isinstance(item, h5py.Dataset):
            datasets[path] = item

    try:
        stack.enter_context(h5py.File(stream, "r")).visititems(visit)
        fields = {path: dataset.dtype.names for path, dataset in datasets.items()}
    except _H5PY_ERRORS as error:
        raise damaged(error, where) from error
    is_table = len(datasets) == 1 and all(fields.values())
    arrays = {}
    for path, dataset in datasets.items():
        for field in fields[path] or [None]:
            name = field if is_table else path if field is None else f"{path}/{field}"
            arrays[str(name)] = partial(_open, dataset, field, f"{where}, {name}")
    return NamedArrays(arrays, where, is_table, names_are_paths=True)


def _open(dataset: Any, field: str | None, where: str) -> Data:
    if dataset.is_virtual or dataset.external:
        # HDF5 would fill in zeros for a file that it does not find.
        raise Refusal("has its values in other files", "Copy them into one file.", where)

    def read(rows: slice | tuple[()]) -> Array:
        try:
            return as_array((dataset if field is None else dataset.fields(field))[rows], where)
        except _H5PY_ERRORS as error:
            fix = "Copy it again, or save it with gzip compression if it needs a plug-in."
            raise Refusal(f"cannot be read ({error})", fix, where) from error

    if not dataset.shape:
        return read(())
    empty = read(slice(0))
    return LazyArray(
        (len(dataset), *empty.shape[1:]), empty.dtype, lambda start, stop: read(slice(start, stop))
    )

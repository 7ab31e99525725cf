"""Reads the columns of a Parquet file. A column of lists is an array with more axes."""

import tempfile
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import ArrowException, parquet

from tilewright.data.arrays import Data, Spool, as_array, damaged
from tilewright.data.named import NamedArrays
from tilewright.errors import Refusal
from tilewright.ir import Array

_ROWS_PER_BLOCK = 1024


def open_parquet(stream: IO[bytes], where: str, stack: ExitStack) -> NamedArrays:
    def open_column(name: str) -> Data:
        place = f"{where}, column {name!r}"
        if schema.names.count(name) > 1:
            raise Refusal("is one of several with that name", "Give each a name of its own.", place)
        spool = Spool(scratch, place)
        try:
            for batch in file.iter_batches(_ROWS_PER_BLOCK, columns=[name], use_threads=False):
                spool.append(_values(batch.column(name), place))
        except (ArrowException, OSError) as error:
            raise damaged(error, place) from error
        return spool.array()

    try:
        file = parquet.ParquetFile(stream, page_checksum_verification=True)
        schema = file.schema_arrow
        # pandas records which columns are its index; a named one may still be wanted.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
    except (ArrowException, OSError, ValueError) as error:
        raise damaged(error, where) from error
    scratch = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    arrays = {name: partial(open_column, name) for name in schema.names}
    return NamedArrays(arrays, where, True, tuple(name for name in index if isinstance(name, str)))


def _values(column: Any, where: str) -> Array:
    shape = [len(column)]
    while True:
        if column.null_count:
            raise Refusal("has missing values", "Fill them in, or drop those rows.", where)
        if isinstance(column, pa.FixedShapeTensorArray):
            return as_array(column.to_numpy_ndarray(), where)
        if isinstance(column, pa.DictionaryArray):
            column = column.dictionary_decode()
        elif isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            lengths = np.unique(column.value_lengths())
            if len(lengths) > 1:
                what = f"has lists of {lengths[0]} to {lengths[-1]} values"
                raise Refusal(what, "Pad or cut them to the length that the model takes.", where)
            shape.append(int(lengths.max(initial=0)))
            column = column.flatten()
        elif pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        else:
            return as_array(column.to_numpy(zero_copy_only=False), where).reshape(shape)

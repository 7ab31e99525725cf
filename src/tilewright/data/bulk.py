"""Converts many rows of CSV at once, through Arrow's reader."""

import numpy as np

from tilewright.data.heading import Plan
from tilewright.ir import Array


def plain_rows(text: str, plan: Plan, delimiter: str, mark: str | None) -> tuple[Array, list[str]] | None:
    """The inputs and the labels, if every line is a whole row of numbers with no decimal mark but `mark`."""
    if '"' in text:
        return None
    import pyarrow as pa  # A short file must not pay for the import.
    from pyarrow import csv

    content, names = text.encode(), list(map(str, range(plan.length)))
    inputs = [names[place] for place in plan.inputs]
    label = [] if plan.label is None else [names[plan.label]]
    types = dict.fromkeys(inputs, pa.float64()) | dict.fromkeys(label, pa.string())
    try:
        (batch,) = (
            csv.read_csv(
                pa.py_buffer(content),
                csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
                csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False),
                # No cell holds the delimiter, so as the mark it admits only whole numbers.
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[],
                    decimal_point=mark or delimiter,
                ),
            )
            .combine_chunks()
            .to_batches()
        )
    except pa.ArrowInvalid:
        return None
    values = batch.select(inputs).to_tensor().to_numpy()
    labels = [cell.strip() for name in label for cell in batch[name].to_pylist()]
    return None if np.isnan(values).any() else (values, labels)

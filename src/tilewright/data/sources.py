"""Finds each input's values in whatever the user gave: a file, arrays, a mapping of them, or batches."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from tilewright import limits
from tilewright.data.arrays import Data, as_array, open_npy, open_npz
from tilewright.data.batches import is_batches, read_batches
from tilewright.data.layout import Described, Layout
from tilewright.data.named import Dataset, NamedArrays, split
from tilewright.data.table import read_table
from tilewright.errors import Refusal
from tilewright.files import open_file
from tilewright.ir import Array, Shape, TensorType
from tilewright.progress import step


@contextmanager
def open_data(data: object, ports: Mapping[str, TensorType], batched: bool) -> Iterator[dict[str, Data]]:
    """Values by port name, readable until the block ends. A table's rows are samples if `batched`."""
    with open_dataset(data, ports, batched) as dataset:
        yield dataset.inputs


@contextmanager
def open_dataset(data: object, ports: Mapping[str, TensorType], batched: bool) -> Iterator[Dataset]:
    """As `open_data`, with the labels that the data holds."""
    data, layout = (data.data, data.layout) if isinstance(data, Described) else (data, Layout())
    samples = _sample_shapes(ports, batched)
    with ExitStack() as stack:
        if isinstance(data, str | os.PathLike):
            with step(f"Reading {Path(data).name}"):
                dataset = _from_file(Path(data), samples, layout, stack)
        elif holds_batches(data, ports, batched):
            dataset = read_batches(
                data, partial(_from_memory, samples=samples, layout=layout), samples, stack
            )
        else:
            dataset = _from_memory(data, samples, layout)
        yield dataset


def holds_batches(data: object, ports: Mapping[str, TensorType], batched: bool) -> bool:
    """A list of whole calls is one array whose first axis counts them, and its results keep that axis."""
    samples, calls = _sample_shapes(ports, batched), [port.shape for port in ports.values()]
    if isinstance(data, list | tuple) and all(getattr(item, "shape", None) in calls for item in data):
        return False
    return not _is_one_each(data, samples) and is_batches(data, samples)


def open_arrays(stream: IO[bytes], path: Path, stack: ExitStack) -> NamedArrays | Data | None:
    """What a file holds, or None if it can only be text."""
    where, size = str(path), os.fstat(stream.fileno()).st_size
    magic = stream.read(6)
    stream.seek(0)
    if path.suffix in (".xlsx", ".ods"):
        raise Refusal("is a workbook", "Save the sheet as CSV.", where)
    if magic.startswith(b"PK\x03\x04") or path.suffix == ".npz":
        arrays = open_npz(stream, where, stack)
        stream.seek(0)
        return NamedArrays(arrays, where) if arrays else None
    if magic == b"\x93NUMPY" or path.suffix == ".npy":
        return open_npy(stream, size, where)
    if magic.startswith(b"\x89HDF") or path.suffix in (".h5", ".hdf5"):
        from tilewright.data.hdf5 import open_hdf5

        return open_hdf5(stream, where, stack)
    if magic.startswith(b"PAR1\x15") or path.suffix == ".parquet":
        from tilewright.data.parquet import open_parquet

        return open_parquet(stream, where, stack)
    if path.suffix == ".pb":
        limits.require_within(size, limits.MODEL_BYTES, "bytes", where)
        return _onnx_tensor(stream.read(), where)
    return None


def _from_file(path: Path, samples: Mapping[str, Shape], layout: Layout, stack: ExitStack) -> Dataset:
    where = str(path)
    stream = stack.enter_context(open_file(path))
    found = open_arrays(stream, path, stack)
    if isinstance(found, NamedArrays):
        return found.select(samples, layout)
    if found is not None:
        layout.require_no_names(where)
        return Dataset({_only_input(samples, where): found})
    width = sum(map(math.prod, samples.values()))
    if layout.columns is None and len(samples) != 1:
        if width != len(samples):
            fix = f"Name the columns of {', '.join(map(repr, samples))}, in that order, with --columns."
            raise Refusal(f"is one table, but the model has {len(samples)} inputs", fix, where)
        layout = replace(layout, columns=tuple(samples))
    table, labels = read_table(stream, width, layout, where, stack)
    return Dataset(split(table, samples), labels)


def _from_memory(data: Any, samples: Mapping[str, Shape], layout: Layout) -> Dataset:
    is_frame = hasattr(data, "columns") and hasattr(data, "__array__")
    if isinstance(data, Mapping) or (is_frame and (layout.names or len(samples) > 1)):
        keys = getattr(data, "column_names", data.columns) if is_frame else data
        arrays = {str(key): partial(_member, data, key) for key in keys}
        return NamedArrays(arrays, is_table=is_frame).select(samples, layout)
    layout.require_no_names("the data")
    given = (
        zip(samples, data, strict=True) if _is_one_each(data, samples) else [(_only_input(samples, ""), data)]
    )
    return Dataset({name: as_array(values, f"input {name!r}") for name, values in given})


def _member(data: Any, key: object) -> Array:
    return as_array(data[key], f"input {key!r}")


def _is_one_each(data: object, samples: Mapping[str, Shape]) -> bool:
    return isinstance(data, tuple) and len(data) == len(samples)


def _sample_shapes(ports: Mapping[str, TensorType], batched: bool) -> dict[str, Shape]:
    return {name: port.shape[1:] if batched else port.shape for name, port in ports.items()}


def _onnx_tensor(content: bytes, where: str) -> Array:
    import onnx

    try:
        tensor = onnx.load_tensor_from_string(content)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its values are in another file")
        return as_array(onnx.numpy_helper.to_array(tensor), tensor.name)
    except Exception as error:  # Protobuf and ONNX raise many kinds.
        raise Refusal(f"is not a readable ONNX tensor ({error})", "Save the data as .npy.", where) from error


def _only_input(samples: Mapping[str, Shape], where: str) -> str:
    if len(samples) != 1:
        fix = f"Give a .npz file or a dict with the keys {', '.join(map(repr, samples))}."
        raise Refusal(f"one array was given, but the model has {len(samples)} inputs", fix, where)
    return next(iter(samples))

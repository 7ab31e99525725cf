import itertools

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.fuzz import damaged_bytes
from tilewright import Refusal, limits
from tilewright.data.arrays import in_memory
from tilewright.data.calls import Calls
from tilewright.data.labels import read_labels
from tilewright.data.layout import described
from tilewright.data.sources import open_dataset
from tilewright.ir import DType, TensorType

X = np.arange(60, dtype=np.float32).reshape(10, 2, 3) / 4
FLAT = X.reshape(10, 6)
Y = np.arange(10) % 3
COLUMNS = dict(zip("abcdef", FLAT.T, strict=True))
ONE = {"x": TensorType((4, 2, 3), DType.F32)}
TWO = {"p": TensorType((4, 2), DType.F32), "q": TensorType((4, 4), DType.F32)}


def read(data, ports=ONE, **layout):
    """The inputs side by side, read four rows at a time, and the labels."""
    with open_dataset(described(data, **layout), ports, True) as dataset:
        calls = Calls(dataset.inputs, ports, 4)
        rows = [np.hstack([x.reshape(4, -1) for x in b.inputs.values()]) for b in calls.blocks(most_calls=1)]
        labels = dataset.labels and in_memory(dataset.labels())
    return np.concatenate(rows)[: calls.samples], labels


def hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, compression="gzip")
    return path


def parquet(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=3, write_page_checksum=True)
    return path


def npz(path, **arrays):
    np.savez(path.with_suffix(".npz"), **arrays)
    return path.with_suffix(".npz")


def compound(path, **columns):
    return hdf5(path, events=np.rec.fromarrays(columns.values(), names=list(columns)))


def csv(path, **columns):
    np.savetxt(path, np.column_stack(list(columns.values())), delimiter=",", header=",".join(columns))
    return path


def zstandard(path, **columns):
    path.write_bytes(pa.compress(csv(path, **columns).read_bytes(), "zstd", asbytes=True))
    return path


def in_a_dict(path, **arrays):
    return arrays


def in_arrow(path, **columns):
    return pa.table(columns)


@pytest.mark.parametrize("save", [hdf5, npz, in_a_dict])
def test_arrays_are_found_by_name(save, tmp_path):
    path = tmp_path / "data"
    np.testing.assert_equal(read(save(path, x=X, other=Y)), (FLAT, None))
    np.testing.assert_equal(read(save(path, images=X, y=Y), label_column="y"), (FLAT, Y))
    np.testing.assert_equal(read(save(path, **{"a/b": -X, "a/c": X}), columns="a/c"), (FLAT, None))
    np.testing.assert_equal(read(save(path, u=FLAT[:, 2:], v=FLAT[:, :2]), TWO, columns="v,u"), (FLAT, None))
    with pytest.raises(Refusal, match=r"no array for the input 'x'.*--columns"):
        read(save(path, train=X, test=X))


@pytest.mark.parametrize("save", [parquet, compound, csv, zstandard, in_arrow])
def test_a_table_is_read_in_order_or_by_name(save, tmp_path):
    path = tmp_path / "data"
    np.testing.assert_equal(read(save(path, y=Y, **COLUMNS), label_column="y"), (FLAT, Y))
    shuffled = save(path, **dict(reversed(COLUMNS.items())), weight=Y)
    for ports in (ONE, TWO):
        np.testing.assert_equal(read(shuffled, ports, columns=list(COLUMNS)), (FLAT, None))
    with pytest.raises(Refusal, match=r"no column or array 'wieght'\. Did you mean 'weight'"):
        read(shuffled, label_column="wieght")


def test_a_lone_hdf5_dataset_may_have_any_name(tmp_path):
    np.testing.assert_equal(read(hdf5(tmp_path / "a.h5", **{"run/images": X.astype(">f8")}))[0], FLAT)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(X.tolist()),
        pa.array(FLAT.tolist()),
        pa.FixedSizeListArray.from_arrays(FLAT.ravel(), 6),
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    ],
)
def test_a_parquet_column_may_hold_whole_samples(column, tmp_path):
    path = parquet(tmp_path / "a.parquet", name=list("abcdefghij"), x=column)
    np.testing.assert_equal(read(path)[0], FLAT)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({**COLUMNS, "b": [None, *range(9)]}, "column 'b': has missing values"),
        ({**COLUMNS, "b": list("abcdefghij")}, "column 'b': holds object"),
        ({**COLUMNS, "y": Y}, "7 values on each row.*--label-column"),
        ({"x": [[1.0] * 5, [1.0] * 7]}, "lists of 5 to 7"),
        ({"x": X.transpose(0, 2, 1).tolist()}, "transpose"),
    ],
)
def test_a_parquet_file_that_does_not_fit_is_refused(columns, cause, tmp_path):
    with pytest.raises(Refusal, match=cause):
        read(parquet(tmp_path / "a.parquet", **columns))


@pytest.mark.parametrize("save", [hdf5, parquet])
def test_a_file_that_is_cut_short_is_refused(save, tmp_path):
    path = save(tmp_path / "data", **COLUMNS)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(Refusal, match="is damaged"):
        read(path)


def test_a_damaged_parquet_file_is_read_or_refused(tmp_path):
    path = parquet(tmp_path / "a.parquet", **COLUMNS)
    sound, refused = path.read_bytes(), 0
    for seed in range(60):
        path.write_bytes(damaged_bytes(sound, seed))
        try:
            read(path)
        except Refusal:
            refused += 1
    assert refused > 20


PARTS = [slice(0, 3), slice(3, 9), slice(9, 10)]


@pytest.mark.parametrize("gather", [iter, list])
def test_batches_of_any_size_are_joined(gather):
    np.testing.assert_equal(read(gather([X[part] for part in PARTS])), (FLAT, None))
    np.testing.assert_equal(read(gather([[X[part], Y[part]] for part in PARTS])), (FLAT, Y))
    np.testing.assert_equal(read(gather([(x, int(y)) for x, y in zip(X, Y, strict=True)])), (FLAT, Y))
    named = [{"x": X[part], "y": Y[part], "file": ["a"]} for part in PARTS]
    np.testing.assert_equal(read(gather(named), label_column="y"), (FLAT, Y))
    pairs = [(FLAT[part, :2], FLAT[part, 2:]) for part in PARTS]
    np.testing.assert_equal(read(gather(pairs), TWO), (FLAT, None))
    for batches in (
        [(*p, Y[s]) for p, s in zip(pairs, PARTS, strict=True)],
        zip(pairs, (Y[s] for s in PARTS), strict=True),
    ):
        np.testing.assert_equal(read(gather(batches), TWO), (FLAT, Y))


@pytest.mark.frameworks
def test_a_data_loader_gives_its_labels():
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    dataset = TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    for data in (DataLoader(dataset, batch_size=3), dataset):
        np.testing.assert_equal(read(data), (FLAT, Y))


def test_batches_that_disagree_or_never_end_are_refused(monkeypatch):
    with pytest.raises(Refusal, match=r"samples of shape \[2, 3\] and of shape \[3, 2\]"):
        read(iter([X, X.transpose(0, 2, 1)]))
    with pytest.raises(Refusal, match="starts with int64 elements"):
        read(iter([X.astype(int), X]))
    with pytest.raises(Refusal, match="a batch has 3 items"):
        read(iter([(X, Y, Y)]))
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10_000)
    with pytest.raises(Refusal, match="islice"):
        read(itertools.repeat(X))


def test_columns_of_one_array_are_refused_and_not_ignored():
    with pytest.raises(Refusal, match="no named columns"):
        read(X, columns="a,b")


@pytest.mark.parametrize("start", ["", "label\n", "0\n"])
def test_labels_in_text_may_have_a_header(start, tmp_path):
    path = tmp_path / "labels.txt"
    path.write_text(start + "\n".join(map(str, Y)))
    np.testing.assert_equal(read_labels(path, None, 10, {"scores": 3}).ravel(), Y)


@pytest.mark.parametrize("save", [hdf5, npz, parquet, csv, in_a_dict])
def test_labels_are_found_in_any_file(save, tmp_path):
    path = tmp_path / "labels"
    np.testing.assert_equal(read_labels(save(path, y=Y), None, 10, {"scores": 3}).ravel(), Y)
    np.testing.assert_equal(read_labels(save(path, w=-Y, y=Y), "y", 10, {"scores": 3}).ravel(), Y)
    with pytest.raises(Refusal, match="--label-column"):
        read_labels(save(path, w=-Y, y=Y), None, 10, {"scores": 3})

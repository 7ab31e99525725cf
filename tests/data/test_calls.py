import re

import numpy as np
import onnx
import pytest

from support.fuzz import damaged_bytes
from tilewright import Refusal
from tilewright.data.arrays import write_npz
from tilewright.data.calls import Calls
from tilewright.data.sources import open_data
from tilewright.ir import DType, TensorType

IMAGE = TensorType((4, 2, 3), DType.F32)
ROWS = np.arange(60, dtype=np.float32).reshape(10, 2, 3)


def echo(data, ports=None, rows=4):
    """What a model that returns its inputs would give."""
    ports = ports or {"x": IMAGE}
    with open_data(data, ports, rows is not None) as found:
        calls = Calls(found, ports, rows)
        blocks = list(calls.blocks(bytes_per_call=4 << 20))
    for block in blocks:
        assert all(block.inputs[name].shape[1:] == port.shape for name, port in ports.items())
        assert all(block.inputs[name].dtype == port.dtype.numpy for name, port in ports.items())
    name, port = next(iter(ports.items()))
    return np.concatenate([calls.trim(b.inputs[name], b) for b in blocks]).reshape(calls.result_shape(port))


@pytest.mark.parametrize(
    "saved",
    [ROWS, ROWS.astype(np.float64), ROWS.astype(">f4"), np.asfortranarray(ROWS), ROWS.astype(np.uint8)],
)
def test_any_number_of_rows_in_any_storage_gives_the_same_values(saved, tmp_path):
    np.save(tmp_path / "a.npy", saved)
    np.savez_compressed(tmp_path / "b.npz", x=saved, labels=np.zeros(3))
    np.savez(tmp_path / "c.npz", saved)
    for data in (saved, {"x": saved}, saved.tolist(), *tmp_path.iterdir()):
        np.testing.assert_array_equal(echo(data), ROWS)


def test_tables_and_onnx_tensors(tmp_path):
    np.savetxt(tmp_path / "a.csv", ROWS.reshape(10, 6), delimiter=",")
    onnx.save_tensor(onnx.numpy_helper.from_array(ROWS), tmp_path / "b.pb")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(echo(path), ROWS)


def test_a_missing_batch_axis_is_added():
    np.testing.assert_array_equal(echo(ROWS[0]), ROWS[:1])


def test_rows_that_interact_are_never_regrouped():
    np.testing.assert_array_equal(echo(ROWS[:4], rows=None), ROWS[:4])
    assert echo(ROWS[:8].reshape(2, 4, 2, 3), rows=None).shape == (2, 4, 2, 3)
    with pytest.raises(Refusal, match="first axis is not a batch"):
        echo(ROWS[:8], rows=None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (ROWS.reshape(10, 3, 2), r"has shape \[10, 3, 2\], but the model takes \[N, 2, 3\]"),
        (ROWS.reshape(10, 6), "Reshape the data"),
        (np.zeros((10, 7)), "Give samples of that shape"),
        (np.where(ROWS == 50, np.nan, ROWS), "sample 8 holds nan"),
        (ROWS.astype(float) * 1e40, "not a float32 number"),
        (ROWS.astype(complex), "not real numbers"),
        (ROWS.astype(str), "not real numbers"),
        ([[1, 2], [3]], "not an array"),
        ({"X": ROWS}, "no array for the input 'x'"),
        ("absent.npy", "no such file"),
    ],
)
def test_bad_data_is_refused(data, cause):
    with pytest.raises(Refusal, match=cause):
        echo(data)


@pytest.mark.parametrize("value", [1.5, 300, -1])
def test_an_integer_port_takes_only_what_it_can_hold(value):
    with pytest.raises(Refusal, match="not a uint8 number"):
        echo(np.array([[value]]), {"x": TensorType((1, 1), DType.U8)}, rows=1)


def test_several_inputs_need_names_and_equal_lengths():
    ports = {"a": IMAGE, "b": IMAGE}
    with pytest.raises(Refusal, match="has 2 inputs"):
        echo(ROWS, ports)
    with pytest.raises(Refusal, match="differ in length"):
        echo({"a": ROWS, "b": ROWS[:3]}, ports)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], dtype=object))
    with pytest.raises(Refusal, match="object elements"):
        echo(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_a_damaged_file_is_read_or_refused(name, tmp_path):
    path = tmp_path / name
    np.save(path, ROWS) if name == "a.npy" else np.savez_compressed(path, x=ROWS)
    sound, refused = path.read_bytes(), 0
    for seed in range(300):
        path.write_bytes(damaged_bytes(sound, seed))
        try:
            echo(path)
        except Refusal:
            refused += 1
    assert refused > 100


def test_results_stream_into_a_file_that_numpy_opens(tmp_path):
    halves = [{"a/b": part, "narrow": DType.BF16.store(part)} for part in (ROWS[:3], ROWS[3:])]
    write_npz(tmp_path / "out.npz", dict.fromkeys(halves[0], ROWS.shape), halves)
    with np.load(tmp_path / "out.npz") as found:
        np.testing.assert_equal(dict(found), {"a/b": ROWS, "narrow": ROWS})


def test_arrays_that_are_no_input_may_hold_anything(tmp_path):
    data = {"x": ROWS, "names": np.array(["cat", "dog"]), "notes": np.array([{}], object)}
    np.savez(tmp_path / "data.npz", **data)
    for given in (data, tmp_path / "data.npz"):
        np.testing.assert_array_equal(echo(given), ROWS)


@pytest.mark.parametrize(("saved", "axes"), [((5, 8, 6, 3), (0, 3, 1, 2)), ((5, 3, 8, 6), (0, 2, 3, 1))])
def test_channels_on_the_other_side_get_advice_that_works(saved, axes):
    images = np.random.default_rng(0).random(saved, np.float32)
    ports = {"x": TensorType((4, *images.transpose(axes).shape[1:]), DType.F32)}
    with pytest.raises(Refusal, match=re.escape(f"data.transpose{axes}")):
        echo(images, ports)
    np.testing.assert_array_equal(echo(images.transpose(axes), ports), images.transpose(axes))


def test_bytes_in_a_float_port_are_warned_of(caplog):
    echo(ROWS)
    echo(ROWS.astype(np.uint8), {"x": TensorType(IMAGE.shape, DType.U8)})
    assert not caplog.records
    echo(ROWS.astype(np.uint8))
    assert "uint8 data goes in unscaled" in caplog.text


@pytest.mark.parametrize("name", ["y" * 70_000, "a\0b"], ids=["long", "NUL"])
def test_an_output_name_that_no_archive_can_hold_is_refused(name, tmp_path):
    with pytest.raises(Refusal, match="cannot hold the name"):
        write_npz(tmp_path / "out.npz", {name: (1,)}, [])

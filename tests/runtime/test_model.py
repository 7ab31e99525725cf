import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright
from support.graphs import graph_of
from support.onnx_models import run_onnxruntime
from support.small_models import ROWS, two_layers
from tilewright import Refusal
from tilewright.ir import Builder, DType

EXPECTED = [run_onnxruntime(two_layers(seed), {"x": ROWS})["y"] for seed in (0, 1)]


@pytest.fixture(scope="module", params=["vek280", "trn2"])
def artifact(request):
    return tilewright.compile(two_layers(), target=request.param, batch=8)


def test_any_number_of_rows_is_batched_and_padded(artifact):
    net = tilewright.load(artifact)
    for count in (0, 1, 8, 19):
        found = net(ROWS[:count])
        assert found.dtype == np.float32
        np.testing.assert_array_equal(found, EXPECTED[0][:count])
    np.testing.assert_array_equal(net.run({"x": ROWS})["y"], EXPECTED[0])


def test_data_of_the_wrong_shape_is_refused(artifact):
    with pytest.raises(Refusal, match=r"input 'x': has shape \[24, 19\], but the model takes \[N, 24\]"):
        tilewright.load(artifact)(ROWS.T)


def test_two_models_serve_several_threads_at_once(artifact):
    other = tilewright.compile(two_layers(1), target=artifact.target, batch=8)
    nets = [tilewright.load(artifact), tilewright.load(other)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda turn: nets[turn % 2](ROWS[turn:]), range(18)))
    for turn, found in enumerate(results):
        np.testing.assert_array_equal(found, EXPECTED[turn % 2][turn:])


def test_calls_leave_nothing_behind(artifact):
    net = tilewright.load(artifact)

    def held_after(calls):
        for _ in range(calls):
            net(ROWS[:8])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(20)
        assert held_after(100) - before < 20_000
    finally:
        tracemalloc.stop()


def test_new_weights_need_no_new_code(artifact):
    net = tilewright.load(artifact)
    net.load_weights(two_layers(1))
    assert net.artifact.program.sources == artifact.program.sources
    np.testing.assert_array_equal(net(ROWS), EXPECTED[1])


def test_weights_of_another_structure_are_refused_and_change_nothing(artifact):
    b = Builder("other")
    other = graph_of(lambda x: b.matmul(x, b.constant(np.ones((24, 10)), DType.F32)), (8, 24))
    net = tilewright.load(artifact)
    with pytest.raises(Refusal):
        net.load_weights(other)
    np.testing.assert_array_equal(net(ROWS), EXPECTED[0])


def test_input_far_outside_the_calibrated_range_is_warned_of_once(caplog):
    b = Builder("dense")
    graph = graph_of(lambda x: b.matmul(x, b.constant(ROWS.T, DType.F32)), (8, 24))
    net = tilewright.load(tilewright.compile(graph, target="trn2", calibrate=ROWS))
    net(ROWS * 1.2)
    assert not caplog.records
    net(ROWS * 255)
    net(ROWS * 255)
    assert ["far outside the calibrated" in record.getMessage() for record in caplog.records] == [True]


def test_export_refuses_an_occupied_folder(artifact, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(Refusal, match="is not empty"):
        tilewright.load(artifact).export(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    tilewright.load(artifact).export(tmp_path / "new")
    assert (tmp_path / "new/README.md").is_file()


def test_many_calls_are_shared_among_copies_of_the_firmware():
    model = two_layers()
    rows = np.random.default_rng(0).permuted(np.tile(ROWS, (90, 1)), axis=0)
    expected = run_onnxruntime(model, {"x": rows})["y"]
    net = tilewright.load(tilewright.compile(model, target="vek280", batch=8), threads=3)
    for count in (len(rows), len(rows) - 5, 1100, 3):
        np.testing.assert_array_equal(net(rows[:count]), expected[:count])


def test_a_model_can_be_pickled(artifact):
    net = tilewright.load(artifact)
    net(ROWS)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net))(ROWS), EXPECTED[0])


def test_a_model_takes_batches(artifact):
    batches = (ROWS[start : start + 5] for start in range(0, len(ROWS), 5))
    np.testing.assert_array_equal(tilewright.load(artifact)(batches), EXPECTED[0])

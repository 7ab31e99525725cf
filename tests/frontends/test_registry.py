import json
import logging
import subprocess
import sys

import numpy as np
import pytest

from support.onnx_models import Model
from tilewright import frontends, limits
from tilewright.errors import Refusal
from tilewright.extras import import_extra
from tilewright.ir import Builder, Graph


def dense(*shapes):
    m = Model()
    inputs = [m.input(name, shape) for name, shape in zip("xzw", shapes, strict=False)]
    return m.build(y=m.MatMul(inputs[0], np.ones((4, 2), np.float32), name="fc"))


def shapes_of(model, **options):
    return [node.shape for node in frontends.read_model(model, **options).inputs.values()]


def test_a_file_is_known_by_its_content_and_not_its_name(tmp_path):
    path = tmp_path / "net.h5"
    path.write_bytes(dense([3, 4]).SerializeToString())
    graph = frontends.read_model(str(path))
    assert (graph.name, graph.outputs["y"].shape) == ("net", (3, 2))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not a model in a known format. These can be read: .*ONNX"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_what_is_no_model_is_refused_by_its_path(tmp_path, content, message):
    path = tmp_path / "net.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(Refusal, match=f"net.onnx: .*{message}"):
        frontends.read_model(path)


def test_an_unknown_object_is_refused_by_its_type():
    with pytest.raises(Refusal, match="an object of type complex is not a model"):
        frontends.read_model(1j)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    path = tmp_path / "huge.onnx"
    with path.open("wb") as stream:
        stream.truncate(limits.MODEL_BYTES + 1)
    with pytest.raises(Refusal, match="bytes; the limit is"):
        frontends.read_model(path)


def test_a_missing_extra_gives_its_install_command():
    with pytest.raises(Refusal, match=r'PyTorch models: .*pip install "\.\[torch\]"'):
        import_extra("no_such_framework", extra="torch", purpose="PyTorch models")


def test_listing_operators_imports_no_heavy_framework():
    code = (
        "import sys; from tilewright import frontends; assert 'Gemm' in frontends.operators()['ONNX'];"
        "print({'torch', 'jax', 'keras', 'tensorflow', 'onnxscript'} & set(sys.modules))"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "set()\n"
    )


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN among its weights"), (np.inf, "infinite weights")]
)
def test_unsound_weights_are_refused_in_any_format(value, message):
    b = Builder("fc")
    x = b.input("x", [1, 2])
    graph = Graph("test", {"x": x}, {"y": b.matmul(x, b.constant(np.float32([[1], [value]])))})
    with pytest.raises(Refusal, match=f"fc: has {message}"):
        frontends.read_model(graph)


@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        ([["N", 4]], {}, [(1, 4)]),
        ([[None, 4]], {"batch": 5}, [(5, 4)]),
        ([[-1, 4]], {"input_shape": {"x": (6, 4)}}, [(6, 4)]),
        ([[3, 4]], {"batch": 5}, [(5, 4)]),
        ([[3, 4], [3], [7]], {"input_shape": {"x": (5, 4)}}, [(5, 4), (5,), (7,)]),
        ([["time", "batch", 4]], {"input_shape": {"x": (9, 2, 4)}, "batch": 2}, [(9, 2, 4)]),
        ([["n", "time", 4], ["n", "time"]], {"input_shape": {"z": (2, 9)}}, [(2, 9, 4), (2, 9)]),
        ([[1, "time", 4]], {"input_shape": {"x": (3, 9, 4)}}, [(3, 9, 4)]),
        ([None], {"input_shape": {"x": (3, 4)}}, [(3, 4)]),
    ],
)
def test_shapes_follow_from_the_options(declared, options, expected):
    assert shapes_of(dense(*declared), **options) == expected


@pytest.mark.parametrize(
    ("declared", "options", "message"),
    [
        ([["n", "time", 4]], {"batch": 2}, r"dynamic shape \[n, time, 4\].*--input-shape x=2,SIZE,4"),
        ([None], {}, "has no shape"),
        ([[1, 4]], {"input_shape": {"xx": (1, 4)}}, "no input 'xx'. Did you mean 'x'"),
        ([[1, 4]], {"input_shape": {"x": (1, 8)}}, r"fixes its shape as \[1, 4\]"),
        ([["n", 4]], {"input_shape": {"x": (2, 4)}, "batch": 3}, "a batch of 2, but --batch is 3"),
        ([[1, 4]], {"input_shape": {"x": (2, 4)}, "batch": 3}, "different batches"),
        ([[4]], {"batch": 3}, "fc: works across the rows"),
    ],
)
def test_shapes_that_cannot_be_are_refused(declared, options, message):
    with pytest.raises(Refusal, match=message):
        shapes_of(dense(*declared), **options)


def test_an_absurd_batch_is_replaced_with_a_warning(caplog):
    with caplog.at_level(logging.WARNING):
        assert shapes_of(dense([789_444, 4])) == [(1, 4)]
    assert "789444" in caplog.text
    assert shapes_of(dense([789_444, 4]), batch=789_444) == [(789_444, 4)]


def test_a_config_json_means_hugging_face_unless_another_model_lies_beside_it(tmp_path):
    labels = {"id2label": dict.fromkeys(range(1000), "label")}
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [], **labels, "model_type": "vit"}))
    (tmp_path / "metadata.json").write_text("{}")
    assert {frontends._format_of(x).name for x in (tmp_path, tmp_path / "config.json")} == {"Hugging Face"}
    (tmp_path / "saved_model.pb").write_text("x")
    assert frontends._format_of(tmp_path).name == "TensorFlow"

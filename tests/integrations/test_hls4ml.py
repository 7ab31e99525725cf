"""Against hls4ml's own C simulation, which takes seconds to build, so each model has many layers."""

import copy

import numpy as np
import pytest

import tilewright
from support.hgq import import_hgq, trained
from support.readers import normal, problems_of
from tilewright.errors import Refusal
from tilewright.integrations.hls4ml.reader import read
from tilewright.ir import interpreter

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def hls4ml():
    return pytest.importorskip("hls4ml")


@pytest.fixture(scope="module")
def keras():
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    return keras


def convert(hls4ml, model, folder, backend, precisions=None, granularity="name", **options):
    config = hls4ml.utils.config_from_keras_model(
        model, granularity=granularity, backend=backend, default_precision="fixed<10,3>"
    )
    for name, precision in (precisions or {}).items():
        config["LayerName"][name]["Precision"]["result"] = precision
    return hls4ml.converters.convert_from_keras_model(
        model, hls_config=copy.deepcopy(config), output_dir=str(folder / backend), backend=backend, **options
    )


def randomized(model):
    model.set_weights(
        [
            normal(*w.shape, seed=seed) / 3 + (w.ndim == 1) / 2 * (seed % 2)
            for seed, w in enumerate(model.get_weights())
        ]
    )
    for layer in model.layers:
        if hasattr(layer, "moving_variance"):
            layer.moving_variance.assign(np.abs(layer.moving_variance) + 0.5)
    return model


def test_a_classifier_on_the_array_equals_the_c_simulation(hls4ml, keras, tmp_path, caplog):
    L = keras.layers
    layers = [L.Dense(12), L.ReLU(name="a"), L.Dense(8), L.ReLU(name="b"), L.Dense(5, name="c"), L.Softmax()]
    model = randomized(keras.Sequential([keras.Input((6,)), *layers]))
    precisions = {"a": "ufixed<6,2,RND_CONV,SAT>", "b": "fixed<8,3>", "c": "fixed<16,6>"}
    reference, ours = (
        convert(hls4ml, model, tmp_path, backend, precisions) for backend in ("Vivado", "Tilewright")
    )
    with pytest.raises(Refusal, match="compile"):
        ours.predict(normal(6))
    reference.compile()
    ours.write()
    ours.compile()
    for x in (normal(200, 6).astype(np.float64) * 1.7, normal(6)):
        np.testing.assert_array_equal(ours.predict(x), reference.predict(x), strict=True)
    assert sorted(path.name for path in (tmp_path / "Tilewright").iterdir()) == [
        "myproject.twx",
        "myproject_vek280",
    ]
    assert "may differ" not in caplog.text


def test_layers_and_modes_equal_the_c_simulation(hls4ml, keras, tmp_path, caplog):
    L, image = keras.layers, keras.Input((5, 4, 2))
    x = L.Conv2D(3, (3, 2), (2, 1), "same", name="conv")(L.ZeroPadding2D(((1, 0), (0, 1)))(image))
    x = L.LeakyReLU(0.3, name="leaky")(
        L.BatchNormalization(name="norm")(L.DepthwiseConv2D(2, name="depthwise")(x))
    )
    a, b = L.Flatten()(L.MaxPooling2D(2)(x)), L.Flatten()(L.AveragePooling2D(2, name="mean")(x))
    functions = [L.Activation(name)(a) for name in ("sigmoid", "tanh", "hard_sigmoid")]
    merges = [merge()([a, b]) for merge in (L.Subtract, L.Multiply, L.Average, L.Maximum, L.Concatenate)]
    model = randomized(
        keras.Model(image, [*functions, *merges, L.GlobalAveragePooling2D()(x), L.Permute((3, 1, 2))(x)])
    )
    precisions = {
        "conv": "fixed<9,2,RND,SAT_SYM>",
        "depthwise": "fixed<9,1,RND_INF,WRAP>",
        "norm": "fixed<10,3,RND_ZERO,SAT>",
        "leaky": "fixed<9,3,TRN_ZERO,SAT>",
        "mean": "fixed<8,3,RND_MIN_INF,SAT>",
    }
    reference, ours = (
        convert(hls4ml, model, tmp_path, backend, precisions) for backend in ("Vivado", "Tilewright")
    )
    reference.compile()
    x, graph = normal(40, 5, 4, 2) * 1.5, read(ours, 40)
    found = interpreter.run(graph, dict.fromkeys(graph.inputs, x), exact=True)
    for (name, y), expected in zip(found.items(), reference.predict(x), strict=True):
        np.testing.assert_array_equal(graph.outputs[name].type.real_values(y).reshape(40, -1), expected, name)
    assert "may differ" not in caplog.text


def test_an_accumulator_that_rounds_each_product_is_pointed_out(hls4ml, keras, tmp_path, caplog):
    model = randomized(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, name="fc")]))
    ours, x = (
        convert(hls4ml, model, tmp_path, "Tilewright", granularity="model", target="trn2", batch=4),
        normal(6, 4) / 2,
    )
    ours.compile()
    assert "fc: the accumulator fixed<10,3,TRN,WRAP,0> rounds" in caplog.text
    np.testing.assert_allclose(ours.predict(x), model.predict(x, verbose=0), atol=0.05)


def test_every_layer_that_cannot_run_is_listed(hls4ml, keras, tmp_path):
    layers = [keras.layers.SimpleRNN(2, name="memory"), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((3, 4)), keras.layers.Activation("softplus", name="soft"), *layers])
    with pytest.raises(Refusal) as refusal:
        convert(hls4ml, model, tmp_path, "Tilewright").write()
    assert list(problems_of(refusal)) == ["soft", "memory"]
    with pytest.raises(Refusal, match="is not a target"):
        convert(hls4ml, model, tmp_path, "Tilewright", part="xcvu13p-flga2577-2-e")


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("Conv1D", {"filters": 2, "kernel_size": 3, "dilation_rate": 2, "padding": "same"}, "is dilated"),
        ("Conv1D", {"filters": 2, "kernel_size": 3, "dilation_rate": 2}, "is dilated"),
        ("BatchNormalization", {"axis": 1}, "does not compute what the original"),
    ],
)
def test_a_setting_that_hls4ml_drops_is_refused(hls4ml, keras, tmp_path, kind, settings, cause):
    L = keras.layers
    layers = [L.ReLU(), getattr(L, kind)(name="guilty", **settings), L.Flatten(), L.Dense(2)]
    model, x = randomized(keras.Sequential([keras.Input((6, 6)), *layers])), normal(3, 6, 6)
    with pytest.raises(Refusal, match=f"guilty: .*{cause}.*tilewright.compile"):
        convert(hls4ml, model, tmp_path, "Tilewright").write()
    advised = tilewright.load(tilewright.compile(model, target="trn2", auto_cast="none"))
    np.testing.assert_allclose(advised(x), model(x), atol=1e-4)


@pytest.mark.parametrize("layout", ["full", "internal"])
def test_pytorch_padding_is_right_or_blamed(hls4ml, tmp_path, caplog, layout):
    torch = pytest.importorskip("torch")

    def converted(kernel):
        model = torch.nn.Sequential(torch.nn.Conv1d(6, 6, kernel, padding="same"), torch.nn.ReLU()).eval()
        config = hls4ml.utils.config_from_pytorch_model(
            model, (6, 6), granularity="name", backend="Tilewright", channels_last_conversion=layout
        )
        options = {"output_dir": str(tmp_path), "backend": "Tilewright", "target": "trn2"}
        ours = hls4ml.converters.convert_from_pytorch_model(model, hls_config=config, **options)
        ours.compile()
        return model, ours

    with pytest.raises(Refusal, match="padding='same' and an even kernel"):
        converted(4)
    (model, ours), x = converted(3), normal(2, 6, 6)
    found = ours.predict(x if layout == "full" else x.swapaxes(1, 2)).reshape(2, 6, 6).swapaxes(1, 2)
    np.testing.assert_allclose(found, model(torch.tensor(x)).detach(), atol=0.02)
    assert "original model" not in caplog.text


def test_hgq2_is_exact(hls4ml, keras, tmp_path, caplog):
    Q = import_hgq(keras).layers
    layers = [
        Q.QConv1D(3, 2, activation="relu"),
        Q.QEinsumDense("bnc,nN->bNc", (2, 3), bias_axes="N"),
        keras.layers.Flatten(),
        Q.QDense(6),
        Q.QUnaryFunctionLUT("tanh", allow_heterogeneous_table=False),
        Q.QDense(3),
    ]
    model = trained(keras.Sequential([keras.Input((4, 3)), *layers]))
    ours = hls4ml.converters.convert_from_keras_model(
        model, output_dir=str(tmp_path), backend="Tilewright", target="trn2", batch=8
    )
    ours.compile()
    x = normal(64, 4, 3)
    np.testing.assert_array_equal(ours.predict(x), model(x))
    assert len(np.unique(model(x))) > 20 and "differ" not in caplog.text

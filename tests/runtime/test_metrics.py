import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import accuracy_score, roc_auc_score, roc_curve

import tilewright
from support.onnx_models import Model, run_onnxruntime
from tilewright import Refusal
from tilewright.runtime.check.metrics import ranking_metrics

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(250, 6)).astype(np.float32)
WEIGHTS = RANDOM.normal(size=(6, 3)).astype(np.float32)
NOISY = X @ WEIGHTS + RANDOM.normal(size=(250, 3))


def efficiency(truth, scores, rate):
    false, true, _ = roc_curve(truth, scores, drop_intermediate=False)
    return true[false <= rate].max()


def classifier(classes, head=lambda m, y: y):
    m = Model()
    return m.build(y=head(m, m.MatMul(m.input("x", ["batch", 6]), WEIGHTS[:, :classes])))


def measured(model, data=X, **given):
    """Each side's metrics by name, with that side's outputs. The last call is partly padding."""
    artifact = tilewright.compile(model, target="trn1", batch=64, auto_cast_type="fp8_e4m3")
    metrics = tilewright.check(artifact, model, data, **given).metrics
    outputs = {"source": run_onnxruntime(model, {"x": X})["y"], "emitted": tilewright.load(artifact)(X)}
    return [
        ({x.false_positive_rate or x.name: getattr(x, side) for x in metrics}, values.astype(np.float64))
        for side, values in outputs.items()
    ]


def test_tied_scores_and_rare_rates_match_scikit_learn():
    truth = RANDOM.random(12_000) < 0.1
    source = RANDOM.normal(size=len(truth)) + 2 * truth
    coarse = np.minimum(np.rint(source * 2), 5)
    auc, *rates = ranking_metrics("y", source[:, None], coarse[:, None], truth[:, None])
    assert [metric.false_positive_rate for metric in rates] == [0.1, 0.01, 1e-3, 1e-4]
    for side, scores in (("source", source), ("emitted", coarse)):
        assert getattr(auc, side) == pytest.approx(roc_auc_score(truth, scores))
        for metric in rates:
            assert getattr(metric, side) == efficiency(truth, scores, metric.false_positive_rate)


@pytest.mark.parametrize(("head", "one_hot"), [(lambda m, y: y, False), (lambda m, y: m.Softmax(y), True)])
def test_several_classes_match_scikit_learn(head, one_hot):
    labels = NOISY.argmax(1)
    for found, y in measured(classifier(3, head), labels=np.eye(3)[labels] if one_hot else labels):
        chances = y if y.min() >= 0 else softmax(y, axis=1)
        expected = {
            "accuracy": accuracy_score(labels, y.argmax(1)),
            "auc": roc_auc_score(np.eye(3)[labels], chances),
            **{
                r: np.mean([efficiency(labels == k, chances[:, k], r) for k in range(3)]) for r in (0.1, 0.01)
            },
        }
        assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "score", "threshold"),
    [
        (classifier(1), lambda y: y[:, 0], 0),
        (classifier(1, lambda m, y: m.Sigmoid(y)), lambda y: y[:, 0], 0.5),
        (classifier(1, lambda m, y: m.Mul(y, y)), lambda y: y[:, 0], None),
        (classifier(2), lambda y: y[:, 1] - y[:, 0], 0),
    ],
    ids=["logit", "probability", "anomaly score", "two logits"],
)
def test_two_classes_match_scikit_learn(model, score, threshold):
    labels = NOISY[:, 0] > 0
    batches = [(X[start : start + 100], labels[start : start + 100]) for start in (0, 100, 200)]
    for found, y in measured(model, batches):
        expected = {r: efficiency(labels, score(y), r) for r in (0.1, 0.01)}
        expected["auc"] = roc_auc_score(labels, score(y))
        if threshold is not None:
            expected["accuracy"] = accuracy_score(labels, score(y) > threshold)
        assert found == pytest.approx(expected)


def test_a_class_has_only_an_accuracy():
    labels = NOISY.argmax(1)
    model = classifier(3, lambda m, y: m.ArgMax(y, axis=1))
    for found, y in measured(model, {"x": X, "truth": labels}, label_column="truth"):
        assert found == {"accuracy": accuracy_score(labels, y)}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.zeros(249), "the data has 250 samples"),
        (NOISY.argmax(1) + 1, "has 3 classes, but the labels go up to 3"),
        (NOISY[:, 0], "not classes"),
        (np.zeros((250, 5)), "do not fit"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, cause):
    with pytest.raises(Refusal, match=cause):
        measured(classifier(3), labels=labels)


def test_targets_that_are_no_classes_do_not_stop_a_check(caplog):
    assert measured(classifier(3), [(X, NOISY[:, 0])])[0][0] == {}
    assert "no task metrics" in caplog.text

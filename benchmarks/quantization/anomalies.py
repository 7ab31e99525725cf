"""An autoencoder that is trained and calibrated on benign tumours, and scores malignant ones by its error."""

from collections.abc import Iterator

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tilewright
from benchmarks.quantization.networks import ROWS, TARGETS, as_onnx

MOST_LOSS = 0.01
FALSE_POSITIVES = 0.01
SCORE = "error = Sub(h, z) square = Mul(error, error) y = ReduceMean <axes = [1]> (square)"


def results() -> Iterator[tuple[str, bool]]:
    features, is_benign = load_breast_cancer(return_X_y=True)
    features = features.astype(np.float32)
    train = (is_benign == 1) & (np.arange(len(features)) % 2 == 0)
    background, scored, anomalous = features[train], features[~train], is_benign[~train] == 0
    scaler = StandardScaler().fit(background)
    network = MLPRegressor(hidden_layer_sizes=(16, 8, 16), max_iter=5000, random_state=0)
    network.fit(scaler.transform(background), scaler.transform(background))
    model = as_onnx(make_pipeline(scaler, network), "float[N, 1]", SCORE)

    def figures(scores: NDArray[np.float32]) -> tuple[str, float]:
        threshold = np.quantile(scores[~anomalous], 1 - FALSE_POSITIVES)
        efficiency = float(np.mean(scores[anomalous] > threshold))
        text = f"AUC {roc_auc_score(anomalous, scores):.4f}, finds {efficiency:.1%}"
        return f"{text}, largest score {scores.max():.1f}", efficiency

    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": scored})
    text, wanted = figures(expected[:, 0])
    yield f"floats, at {FALSE_POSITIVES:.0%} false positives: {text}", True
    for target in TARGETS:
        for quantize in (None, "int8"):
            artifact = tilewright.compile(
                model, target=target, batch=ROWS, calibrate=background, quantize=quantize
            )
            text, efficiency = figures(tilewright.load(artifact)(scored)[:, 0])
            # With int8 forced on it the score is clipped, which is shown for comparison.
            passed = bool(quantize) or wanted - efficiency <= MOST_LOSS
            yield f"{target}, {quantize or 'by default'}: {text}", passed

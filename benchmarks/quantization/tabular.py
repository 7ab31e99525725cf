"""Classifiers of scikit-learn's wine and breast-cancer data, raw, with the scaler inside the model.

Five-fold cross-validation scores every sample once, with a model neither trained nor calibrated on it.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tilewright
from benchmarks.quantization.networks import ROWS, TARGETS, as_onnx

MOST_LOSS = 0.01


def results() -> Iterator[tuple[str, bool]]:
    for name, load in (("wine", load_wine), ("breast cancer", load_breast_cancer)):
        features, labels = load(return_X_y=True)
        features = features.astype(np.float32)
        answers = {side: np.empty_like(labels) for side in ("float", *TARGETS)}
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(features, labels):
            network = MLPClassifier((32, 16), max_iter=2000, random_state=0)
            pipeline = make_pipeline(StandardScaler(), network).fit(features[train], labels[train])
            answers["float"][test] = pipeline.predict(features[test])
            model = as_onnx(pipeline, f"float[N, {network.n_outputs_}]", "y = Identity(h)")
            for target in TARGETS:
                artifact = tilewright.compile(
                    model, target=target, batch=ROWS, calibrate=features[train], quantize="int8"
                )
                scores = tilewright.load(artifact)(features[test])
                answers[target][test] = scores.argmax(1) if network.n_outputs_ > 1 else scores[:, 0] > 0
        accuracy = {side: float(np.mean(found == labels)) for side, found in answers.items()}
        for target in TARGETS:
            same = np.sum(answers[target] == answers["float"])
            text = f"{name}, {target}: {accuracy[target]:.2%} in int8, {accuracy['float']:.2%} in floats"
            passed = accuracy["float"] - accuracy[target] <= MOST_LOSS
            yield f"{text}; the same class for {same} of {len(labels)}", passed

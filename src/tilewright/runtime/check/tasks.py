"""Sets labels beside the outputs that they judge: scores for each class, one score, or a class."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from tilewright.data.calls import Calls
from tilewright.errors import Problems, Refusal
from tilewright.ir import Array, Graph, Node, Shape, ops
from tilewright.precision.accuracy.loss import is_choice
from tilewright.runtime.check.metrics import Metric, ranking_metrics


@dataclass
class _Task:
    classes: Array
    """The label of each prediction."""
    axis: int | None
    """Of a sample, the axis that has a score for each class. None if each element is a prediction."""
    source: list[Array] = field(default_factory=list)
    emitted: list[Array] = field(default_factory=list)


class Tasks:
    """Without labels it gathers nothing."""

    def __init__(self, canonical: Graph, calls: Calls) -> None:
        self._outputs, self._calls = canonical.outputs, calls
        self._shapes = {name: _squeezed(calls.sample_shape(x.type)) for name, x in self._outputs.items()}
        self._tasks: dict[str, _Task] = {}

    @property
    def widths(self) -> dict[str, int]:
        return {name: math.prod(shape) for name, shape in self._shapes.items()}

    def set_labels(self, labels: Array | Mapping[str, Array]) -> None:
        """One array judges every output that it fits. Arrays by output name must each fit."""
        problems, by_name = Problems(), isinstance(labels, Mapping)
        given = labels if isinstance(labels, Mapping) else dict.fromkeys(self._outputs, labels)
        for name, values in given.items():
            with problems.collect(f"output {name!r}"):
                self._tasks[name] = self._task(name, values)
        if by_name or not self._tasks:
            problems.refuse_if_any()

    def add(self, found: Mapping[str, Array], expected: Mapping[str, Array], samples: int) -> None:
        """The real values of one call, of whose samples so many are the user's."""
        for name, task in self._tasks.items():
            for side, values in ((task.emitted, found), (task.source, expected)):
                side.append(values[name].reshape(-1, *self._shapes[name])[:samples])

    def metrics(self) -> tuple[Metric, ...]:
        return tuple(metric for name, task in self._tasks.items() for metric in self._metrics(name, task))

    def _task(self, name: str, labels: Array) -> _Task:
        shape, output = self._shapes[name], self._outputs[name]
        each = self._of_each_sample(labels)
        if not np.all((labels >= 0) & np.isfinite(labels) & (labels == np.floor(labels))):
            raise Refusal("the labels are not classes", "Give whole numbers from 0, or one-hot rows.")
        if is_choice(output):
            one_hot = each[:-1] == shape and len(each) > len(shape)
            if each != shape and not one_hot:
                raise _misfit(each, shape)
            return _Task(_from_one_hot(labels.reshape(-1, each[-1])) if one_hot else labels.ravel(), None)
        if each == shape and (not shape or not _is_one_hot(labels.reshape(-1, shape[-1]))):
            if labels.max() > 1:
                what = f"has one score for each label, but the labels go up to {labels.max():g}"
                raise Refusal(what, "Give 1 for the signal and 0 for the background.")
            return _Task(labels.ravel(), None)
        if each == shape:
            return _Task(_from_one_hot(labels.reshape(-1, shape[-1])), len(shape) - 1)
        axis = next((n for n in reversed(range(len(shape))) if shape[:n] + shape[n + 1 :] == each), None)
        if axis is None:
            raise _misfit(each, shape)
        if labels.max() >= shape[axis]:
            what = f"has {shape[axis]} classes, but the labels go up to {labels.max():g}"
            raise Refusal(what, "Number the classes from 0, in the order of the model's scores.")
        return _Task(labels.ravel(), axis)

    def _of_each_sample(self, labels: Array) -> Shape:
        samples = self._calls.samples
        for axes in (1, 2, 0):
            if math.prod(labels.shape[:axes]) == samples:
                return _squeezed(labels.shape[axes:])
        what = f"the labels have shape {list(labels.shape)}, but the data has {samples:,} samples"
        raise Refusal(what, "Give one label for each sample.", "--labels")

    def _metrics(self, name: str, task: _Task) -> Iterator[Metric]:
        output, sides = self._outputs[name], [np.concatenate(side) for side in (task.source, task.emitted)]

        def accuracy(source: Array, emitted: Array) -> Metric:
            right = [float(np.mean(chosen.ravel() == task.classes)) for chosen in (source, emitted)]
            return Metric(name, "accuracy", right[0], right[1])

        if is_choice(output):
            yield accuracy(*sides)
        elif task.axis is None:
            if (threshold := _threshold(output)) is not None:
                yield accuracy(*(scores > threshold for scores in sides))
            source, emitted = (scores.reshape(-1, 1) for scores in sides)
            yield from ranking_metrics(name, source, emitted, task.classes[:, None] == 1)
        else:
            count = self._shapes[name][task.axis]
            source, emitted = (np.moveaxis(scores, task.axis + 1, -1).reshape(-1, count) for scores in sides)
            yield accuracy(source.argmax(1), emitted.argmax(1))
            if not np.all((source >= 0) & (source <= 1)):
                source, emitted = _log_softmax(source), _log_softmax(emitted)
            # Of two classes the second is the signal.
            kept = slice(count == 2, None)
            positives = task.classes[:, None] == np.arange(count)
            yield from ranking_metrics(name, source[:, kept], emitted[:, kept], positives[:, kept])


def _threshold(output: Node) -> float | None:
    """A probability decides at a half, and a logit at zero. An anomaly score has no such place."""
    while isinstance(output.op, ops.View | ops.Cast | ops.Quantize | ops.Dequantize) or _adds_bias(output):
        output = output.inputs[0]
    if output.op == ops.Elementwise(ops.Fn.SIGMOID) or isinstance(output.op, ops.Softmax):
        return 0.5
    return 0.0 if isinstance(output.op, ops.MatMul | ops.Conv) else None


def _adds_bias(node: Node) -> bool:
    return node.op == ops.Elementwise(ops.Fn.ADD) and isinstance(node.inputs[0].op, ops.MatMul | ops.Conv)


def _log_softmax(logits: Array) -> Array:
    """Logits rank the classes of one sample; only probabilities rank the samples of one class."""
    with np.errstate(invalid="ignore"):
        shifted = logits - logits.max(1, keepdims=True)
        return np.asarray(shifted - np.logaddexp.reduce(shifted, 1, keepdims=True))


def _is_one_hot(rows: Array) -> bool:
    return bool(np.all(rows.sum(1) == 1))


def _from_one_hot(rows: Array) -> Array:
    if not _is_one_hot(rows):
        raise Refusal("the labels' rows are not one-hot", "Give one class for each sample.")
    return np.asarray(rows.argmax(1))


def _misfit(labels: Shape, output: Shape) -> Refusal:
    what = f"has shape {list(output)} for each sample, which labels of shape {list(labels)} do not fit"
    return Refusal(what, "Give a class, or a one-hot row, for each prediction.")


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)

"""Calibration to integers: the choices that trials on the data settle, and what the user is told of them."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from tilewright.errors import Problems, Refusal, listed, suggest
from tilewright.ir import DType, Graph
from tilewright.options import Options
from tilewright.precision import autocast
from tilewright.precision.accuracy import verdict
from tilewright.precision.accuracy.meter import Meter
from tilewright.precision.accuracy.widening import FAIR, GOOD, Search, has_nans
from tilewright.precision.analysis import preprocessing, scores
from tilewright.precision.analysis.weights import has_weights
from tilewright.precision.assignment import Assignment, computing_layers, lower_codes
from tilewright.precision.calibration import features, quantizer
from tilewright.precision.calibration.equalization import equalized
from tilewright.precision.calibration.grids import Scheme
from tilewright.precision.calibration.quantizer import Calibrated
from tilewright.precision.calibration.ranges import Calls, divided, observe
from tilewright.precision.capabilities import Capabilities
from tilewright.precision.codes.proofs import NAMED_LAYERS
from tilewright.precision.rewrites import log_softmax, ports

_log = logging.getLogger(__name__)

_WIDENING = (Scheme.INT8, Scheme.INT16X8, Scheme.INT16, Scheme.FP32)


def to_integers(source: Graph, options: Options, capabilities: Capabilities, calls: Calls) -> Assignment:
    base = Scheme(options.quantize or "int8")
    graph = autocast.cast(source, autocast.Casting(native=(DType.F32,), for_codes=True))
    graph = quantizer.opened(log_softmax.for_codes(graph))
    pins = _pins(graph, options)
    model, meter = _calibrated(graph, divided(calls, source)[0], base), Meter(source, calls)
    layers = [layer for layer in computing_layers(graph) if layer not in pins]
    distances = set() if options.quantize else {node.layer for node in model.scores.feeding_distances}
    roomy = {layer: Scheme.INT16X8 for layer in layers if layer in distances}
    schemes = {**dict.fromkeys((node.layer for node in graph.nodes), base), **roomy, **pins}
    trials = _Trials(model, schemes, capabilities, meter, is_streamed=options.io == "stream")
    trials.settle_preprocessing()
    trials.settle_outliers()

    search = Search(meter, lambda changes: trials.build(changes).graph, _WIDENING[_WIDENING.index(base) :])
    chosen = search.without_nans(lambda: _widened(search, trials, layers, options))
    result, losses = trials.build(chosen), search.losses(chosen)
    remedy = ""
    if options.min_sqnr is None:
        remedy = verdict.remedy_by_widening(
            losses, lambda: search.best(layers, _widest(search, meter, layers))
        )
    reason = "" if options.min_sqnr is not None else f", as {base.value} would ruin the outputs"
    notes = (
        f"Quantized to {base.value}, with a weight scale for each channel.",
        *verdict.widened({layer: scheme.value for layer, scheme in pins.items() if scheme is not base}),
        *verdict.widened({layer: scheme.value for layer, scheme in chosen.items()}, reason),
        *_on_scores(trials.model, {**schemes, **chosen}, [layer for layer in roomy if layer not in chosen]),
        *_on_inputs(trials.model),
        *result.notes,
        verdict.accuracy(losses, remedy),
    )
    return replace(result, notes=notes, losses=losses)


class _Trials:
    """Builds the model with some layers changed. `model` holds the choices that have been settled."""

    def __init__(
        self,
        model: Calibrated,
        schemes: Mapping[str, Scheme],
        capabilities: Capabilities,
        meter: Meter,
        *,
        is_streamed: bool = False,
    ) -> None:
        self._is_streamed = is_streamed
        self.model = model
        self.meter = meter
        self._schemes = schemes
        self._capabilities = capabilities
        self._last: tuple[Calibrated, Mapping[str, Scheme], Assignment] | None = None

    def build(self, changes: Mapping[str, Scheme], model: Calibrated | None = None) -> Assignment:
        model = model or self.model
        if not (self._last and self._last[0] is model and self._last[1] == changes):
            result = quantizer.quantize(
                model, {**self._schemes, **changes}, in_floats=not self._capabilities.integers
            )
            floats = dict.fromkeys(result.floats, DType.BF16)
            lowered = lower_codes(result.graph, floats, self._capabilities)
            if self._is_streamed:
                lowered = replace(lowered, graph=ports.with_one_format(lowered.graph))
            self._last = model, changes, lowered
        return self._last[2]

    def settle_preprocessing(self) -> None:
        """Steps on raw inputs stay in FP32 where codes for them would make most of the outputs' error."""
        steps = preprocessing.steps(self.model.graph)
        if any(map(preprocessing.computes, steps)) and (error := self._error(self.model)) > _power(-GOOD):
            in_floats = replace(self.model, floats=frozenset(steps))
            self.model = in_floats if self._error(in_floats) < error / 2 else self.model

    def settle_outliers(self) -> None:
        """Rare large values may be what the model runs on, and they are what a score looks for."""
        if self.model.clips_outliers:
            error = self._error(whole := self.model.with_outliers())
            if (self.model.scores.names and error <= _power(-FAIR)) or error <= self._error(self.model):
                self.model = whole

    def _error(self, model: Calibrated) -> float:
        try:
            return self.meter.typical_error(self.build({}, model).graph)
        except Refusal:
            # Scales too far apart for one kernel. If no choice avoids them, the final build says so.
            return math.inf


def _calibrated(graph: Graph, calls: Calls, base: Scheme) -> Calibrated:
    seen = observe(graph, calls)
    if (evened := equalized(graph, seen, base.activation_bits)) is not graph:
        graph, seen = evened, observe(evened, calls)
    return Calibrated(graph, seen, features.find(graph, calls), scores.Scores.of(graph))


def _widened(
    search: Search[Scheme], trials: _Trials, layers: list[str], options: Options
) -> dict[str, Scheme]:
    if options.min_sqnr is not None:
        return search.reach(layers, _widest(search, trials.meter, layers), options.min_sqnr)
    # Floats would hold a freak sample, but it is no reason to give up integers.
    widest = Scheme.INT16 if trials.model.clips_outliers else Scheme.FP32
    rescued = {} if options.quantize else search.rescue(_suspects(trials.model, layers), widest)
    return rescued or search.mend_nans(layers, Scheme.FP32)


def _widest(search: Search[Scheme], meter: Meter, layers: list[str]) -> Scheme:
    """For --min-sqnr. Sixteen bits may still tip a near tie between classes, or divide by zero."""
    needs_floats = meter.has_choices or has_nans(search.best(layers, Scheme.INT16))
    return Scheme.FP32 if needs_floats else Scheme.INT16


def _suspects(model: Calibrated, layers: list[str]) -> list[str]:
    """First the readers of the tensors whose median channel varies over the least of the whole range."""
    shares = dict.fromkeys(layers, math.inf)
    for node, seen in model.seen.items():
        if seen.channels and (varying := seen.channels.variance[seen.channels.variance > 0]).size:
            share = math.sqrt(np.median(varying)) / (seen.high - seen.low)
            for reader in model.graph.users[node]:
                shares[reader.layer] = min(shares.get(reader.layer, math.inf), share)
    return sorted(layers, key=shares.__getitem__)


def _on_scores(model: Calibrated, schemes: Mapping[str, Scheme], roomy: list[str]) -> list[str]:
    names, room = listed(map(repr, model.scores.names), NAMED_LAYERS), f"{scores.HEADROOM:.0f} times"
    reason = f"so that the score {names} has room for inputs {room} as large"
    notes = [f"In int16x8, {reason}: {listed(roomy, NAMED_LAYERS)}."] if roomy else []
    narrow = {x for x in model.scores.feeding if x.inputs and schemes[x.layer].activation_bits == 8}
    if not any(map(has_weights, narrow)):
        return notes
    clipping = (
        f"The score {names} is unbounded, but 8-bit layers clip it for inputs beyond the calibration data. "
        f"--quantize int16x8 has room for inputs {room} as large."
    )
    if not narrow.isdisjoint(model.scores.feeding_distances):
        _log.warning("%s", clipping)
    return [*notes, clipping]


def _on_inputs(model: Calibrated) -> list[str]:
    floats = [
        node.layer for node in model.graph.nodes if node in model.floats and preprocessing.computes(node)
    ]
    notes = [f"In FP32, to prepare the raw inputs: {listed(floats, NAMED_LAYERS)}."] if floats else []
    if model.clips_outliers:
        notes.append("A few calibration samples are far larger than the rest, and may be clipped.")
    return notes


def _power(decibels: float) -> float:
    return float(10 ** (decibels / 10))


def _pins(graph: Graph, options: Options) -> dict[str, Scheme]:
    """The directives' [precision] table: a scheme for each layer name or pattern. The last one wins."""
    table = options.directives.get("precision", {})
    if not isinstance(table, Mapping):
        raise Refusal("must be a table", 'Write lines such as "fc1" = "int16" under it.', "[precision]")
    layers = list(dict.fromkeys(node.layer for node in graph.nodes if node.inputs))
    names = [scheme.value for scheme in Scheme]
    problems, pins = Problems(), {}
    for pattern, name in table.items():
        matched = [pattern] if pattern in layers else [item for item in layers if fnmatchcase(item, pattern)]
        if not matched:
            problems.add(f"no layer is called {pattern!r}", suggest(pattern, layers), "[precision]")
        if name in names:
            pins.update(dict.fromkeys(matched, Scheme(name)))
        else:
            problems.add(f"{pattern!r} cannot be {name!r}", suggest(str(name), names), "[precision]")
    problems.refuse_if_any()
    return pins

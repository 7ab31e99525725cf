"""From the source graph and the user's options to the graph that a target lowers."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from tilewright.errors import Problems, Refusal, listed, suggest
from tilewright.ir import Builder, DType, Graph, Node, ops
from tilewright.ir.loss import Loss
from tilewright.ir.ops.state_space import SelectiveScan
from tilewright.options import Options, flag
from tilewright.passes.rewrite import rebuild, with_operands
from tilewright.precision import (
    autocast,
    float_codes,
    integers,
    log_softmax,
    masks,
    prepare,
    quantizer,
    roundings,
    scans,
)
from tilewright.precision.affine import constant_value
from tilewright.precision.calibration import Calls, Observed, observe
from tilewright.precision.capabilities import Capabilities
from tilewright.precision.grids import Scheme
from tilewright.precision.proofs import NAMED_LAYERS, Headroom
from tilewright.precision.widening import Meter, widen

_log = logging.getLogger(__name__)

_POOR_SQNR = 15
_CAST_TYPES = {
    "bf16": (DType.BF16,),
    "fp16": (DType.F16,),
    "tf32": (DType.TF32,),
    "fp8_e4m3": (DType.F8E4M3, DType.F8E4M3FN),
}
_TYPE_NAMES = {DType.BF16: "BF16", DType.F16: "FP16", DType.TF32: "TF32", DType.F32: "FP32"}
_WIDENING = (Scheme.INT8, Scheme.INT16X8, Scheme.INT16)
_ARITHMETIC = (
    ops.MatMul,
    ops.Conv,
    ops.Composite,
    ops.Elementwise,
    ops.Pool,
    ops.Reduce,
    ops.Scan,
    SelectiveScan,
)


@dataclass(frozen=True)
class Assignment:
    graph: Graph
    notes: tuple[str, ...] = ()
    """Sentences on what was chosen."""
    proofs: tuple[str, ...] = ()
    losses: Mapping[str, Loss] = field(default_factory=dict)
    """At each output, on the calibration data."""


def assign(
    source: Graph, options: Options, capabilities: Capabilities, calibration: Calls | None = None
) -> Assignment:
    """The graph in the target's arithmetic. Ports keep their types, and nodes the names of what they hold."""
    quantized = any(_quantizes_activations(node) for node in source.nodes)
    casts = bool(options.auto_cast or options.auto_cast_type)
    _check(options, capabilities, quantized, casts, bool(calibration))
    if capabilities.integers:
        source = scans.fused(source)
    if quantized:
        result = _keep_quantization(source, options, capabilities, casts)
    elif calibration and not casts:
        result = _calibrate(rebuild(source, _with_float_weights), options, capabilities, calibration)
    else:
        result = _cast(rebuild(source, _with_float_weights), options, capabilities, calibration)
    # Last, since the integer lowering would cancel the steps that round.
    return replace(result, graph=roundings.without_foreign_types(result.graph, capabilities.floats))


def _check(
    options: Options, capabilities: Capabilities, quantized: bool, casts: bool, has_data: bool
) -> None:
    problems = Problems()
    asked = [flag(name) for name in ("quantize", "min_sqnr") if getattr(options, name) is not None]
    pins = ["[precision]"] if options.directives.get("precision") else []
    for where in asked + pins:
        if quantized:
            problems.add("the model is quantized already", "Leave it out, or give the float model.", where)
        elif not has_data:
            problems.add("needs typical inputs", "Give them with --calibrate DATA.", where)
        elif casts and where != "--min-sqnr":
            problems.add("cannot be combined with auto-cast", "Choose integers or narrow floats.", where)
    if options.auto_cast != "none" and _cast_type(options, capabilities) is None:
        known = ", ".join(name for name, types in _CAST_TYPES.items() if {*types} & {*capabilities.floats})
        what = f"{options.target} cannot multiply {options.auto_cast_type}"
        problems.add(what, f"Choose from: {known}.", "--auto-cast-type")
    problems.refuse_if_any()


def _keep_quantization(
    source: Graph, options: Options, capabilities: Capabilities, casts: bool
) -> Assignment:
    notes = ["The model keeps its own quantization."]
    types: dict[Node, DType] = {}
    if casts and options.auto_cast != "none" and (dtype := _cast_type(options, capabilities)):
        chosen = autocast.choose(source, dtype, capabilities.floats, everything=False)
        types = {node: wanted for node, wanted in chosen.items() if not _multiplies_codes(node)}
        notes.append(
            f"Auto-cast to {_name(dtype)} applies to its float matmuls and convolutions ({len(types)})."
        )
    lowered = _lower_codes(source, types, capabilities)
    return replace(lowered, notes=(*notes, *lowered.notes))


def _lower_codes(graph: Graph, float_types: Mapping[Node, DType], capabilities: Capabilities) -> Assignment:
    narrow = capabilities.narrow_activations
    casting = autocast.Casting(native=capabilities.floats, types=float_types, narrow_results=narrow)
    graph = autocast.cast(graph, casting)
    if not capabilities.integers:
        return Assignment(float_codes.lower(graph))
    headroom = Headroom()
    graph = integers.lower(prepare.along_last_axis(graph), headroom)
    on_ports = masks.from_ports_alone(graph.nodes)
    computed = (node for node in graph.nodes if isinstance(node.op, _ARITHMETIC) and node not in on_ports)
    floats = [node.layer for node in computed if node.dtype.is_float]
    notes = (f"In floating point: {listed(floats, NAMED_LAYERS)}.",) if floats else ()
    return Assignment(graph, notes, headroom.sentences(graph))


def _calibrate(source: Graph, options: Options, capabilities: Capabilities, calls: Calls) -> Assignment:
    graph = autocast.cast(source, autocast.Casting(native=(DType.F32,), for_codes=True))
    graph = quantizer.opened(log_softmax.for_codes(graph))
    seen = observe(graph, calls)
    base = Scheme(options.quantize or "int8")
    schemes = {**dict.fromkeys((node.layer for node in graph.nodes), base), **(pins := _pins(graph, options))}

    def build(ranges: Mapping[Node, Observed], changes: Mapping[str, Scheme]) -> Assignment:
        result = quantizer.quantize(graph, ranges, {**schemes, **changes})
        return _lower_codes(result.graph, dict.fromkeys(result.floats, DType.BF16), capabilities)

    meter, chosen = Meter(source, calls), {}
    if meter.can_measure and any(observed.has_outliers for observed in seen.values()):
        # Rare large values may be what the model runs on, so its outputs decide whether they are clipped.
        whole = {node: replace(observed, keeps_outliers=True) for node, observed in seen.items()}
        seen = min(whole, seen, key=lambda ranges: meter.typical_error(build(ranges, {}).graph))
    if options.min_sqnr is not None:
        layers = [layer for layer in _computing_layers(graph, meter) if layer not in pins]
        levels = _WIDENING[_WIDENING.index(base) :]
        chosen = widen(layers, levels, lambda trial: meter.sqnr(build(seen, trial).graph), options.min_sqnr)
    result = build(seen, chosen)
    exceptions = {layer: scheme.value for layer, scheme in {**chosen, **pins}.items() if scheme is not base}
    notes: tuple[str, ...] = (
        f"Quantized to {base.value}, with a weight scale for each channel.",
        *_exceptions(exceptions),
    )
    notes = (*notes, *result.notes, *_accuracy(meter, result.graph))
    return replace(result, notes=notes, losses=meter.losses(result.graph))


def _cast(source: Graph, options: Options, capabilities: Capabilities, calls: Calls | None) -> Assignment:
    graph = prepare.along_last_axis(source) if capabilities.integers else source
    dtype = DType.F32 if options.auto_cast == "none" else _cast_type(options, capabilities)
    assert dtype
    everything = options.auto_cast == "all" or capabilities.narrow_activations
    if dtype is not DType.F32 and (
        everything or any(isinstance(x.op, autocast.MATRIX_OPS) for x in graph.nodes)
    ):
        graph = log_softmax.for_narrow_floats(graph)
    fp8 = autocast.is_fp8(dtype)
    levels = list(dict.fromkeys([dtype, *[DType.BF16] * fp8, DType.F32]))
    choices = {t: autocast.choose(graph, t, capabilities.floats, everything) for t in levels[:-1]}
    seen = observe(graph, calls) if calls and fp8 else {}
    casting = autocast.Casting(
        native=capabilities.floats,
        narrow_results=everything,
        narrow_masks=capabilities.narrow_activations,
        saturate=options.enable_saturate_infinity,
        wide_accumulation=options.enable_mixed_precision_accumulation,
        peaks={node: observed.peak for node, observed in seen.items()},
    )

    def build(changes: Mapping[str, DType]) -> Graph:
        found = ((node, choices.get(changes.get(node.layer, dtype), {}).get(node)) for node in graph.nodes)
        return autocast.cast(graph, replace(casting, types={node: t for node, t in found if t}))

    notes = [_announcement(dtype, everything, bool(calls), options)] if choices.get(dtype) else []
    if fp8 and not capabilities.fp8_is_faster:
        notes.append(f"On {options.target} FP8 halves the weights' size, but multiplies no faster than BF16.")
    if not calls:
        return Assignment(build({}), tuple(notes))
    meter, chosen = Meter(source, calls), {}
    if options.min_sqnr is not None:
        cast_layers = {node.layer for node in choices.get(dtype, ())}
        layers = [layer for layer in _computing_layers(graph, meter) if layer in cast_layers]
        chosen = widen(layers, levels, lambda trial: meter.sqnr(build(trial)), options.min_sqnr)
    result = build(chosen)
    exceptions = {layer: _name(level) for layer, level in chosen.items() if level is not dtype}
    notes += [*_exceptions(exceptions), *_accuracy(meter, result)]
    return Assignment(result, tuple(notes), losses=meter.losses(result))


def _announcement(dtype: DType, everything: bool, calibrated: bool, options: Options) -> str:
    what = "Matmuls, convolutions and activations" if everything else "Matmuls and convolutions"
    if autocast.is_fp8(dtype):
        scales = "calibrated scales" if calibrated else "activation scales computed at run time"
        rest = "everything else" if everything else "products of two activations"
        return f"Layers with weights are cast to FP8, with {scales}, and {rest} to BF16; sums are FP32."
    hint = "" if options.auto_cast or options.auto_cast_type else " (--auto-cast none keeps FP32)"
    return f"{what} are cast to {_name(dtype)}, with sums in FP32{hint}."


def _exceptions(levels: Mapping[str, str]) -> list[str]:
    return [
        f"In {level}: {', '.join(layer for layer in levels if levels[layer] == level)}."
        for level in dict.fromkeys(levels.values())
    ]


def _accuracy(meter: Meter, graph: Graph) -> list[str]:
    if not meter.can_measure:
        return []
    sqnr = meter.sqnr(graph)
    is_poor = sqnr < _POOR_SQNR
    if is_poor:
        advice = "--min-sqnr widens the layers at fault"
        _log.warning("The outputs reach only %.1f dB on the calibration data; %s.", sqnr, advice)
    # A compilation that comes from the cache shows only the note.
    verdict = ", which is poor" if is_poor else ""
    return [f"On the calibration data the outputs' signal-to-noise ratio is {sqnr:.1f} dB{verdict}."]


def _computing_layers(graph: Graph, meter: Meter) -> list[str]:
    if not meter.can_measure:
        raise Refusal("the model has no float output to measure", "Leave it out.", "--min-sqnr")
    computing = (*_ARITHMETIC, ops.Concat)
    return list(dict.fromkeys(node.layer for node in graph.nodes if isinstance(node.op, computing)))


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


def _cast_type(options: Options, capabilities: Capabilities) -> DType | None:
    candidates = _CAST_TYPES[options.auto_cast_type or "bf16"]
    return next((dtype for dtype in candidates if dtype in capabilities.floats), None)


def _name(dtype: DType) -> str:
    return _TYPE_NAMES.get(dtype, "FP8")


def _quantizes_activations(node: Node) -> bool:
    return isinstance(node.op, ops.Quantize | ops.Dequantize) and node.inputs[0].constant is None


def _multiplies_codes(node: Node) -> bool:
    return all(isinstance(operand.op, ops.Dequantize) for operand in node.inputs[:2])


def _with_float_weights(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
    constant = constant_value(node) if isinstance(node.op, ops.Dequantize) else None
    return with_operands(b, node, operands) if constant is None else b.constant(constant, node.dtype)

"""From the source graph and the user's options to the graph that a target lowers."""

from dataclasses import replace

from tilewright.errors import Problems, Refusal
from tilewright.ir import Builder, DType, Graph, Node, ops
from tilewright.options import Options, flag
from tilewright.passes.rewrite import rebuild, with_operands
from tilewright.precision import autocast
from tilewright.precision.affine import constant_value
from tilewright.precision.assignment import Assignment, lower_codes
from tilewright.precision.calibration.ranges import Calls
from tilewright.precision.capabilities import Capabilities
from tilewright.precision.rewrites import lookups, narrow_weights, roundings, scans
from tilewright.precision.to_floats import CAST_TYPES, MX_WEIGHT_BITS, cast_type, to_floats, type_name
from tilewright.precision.to_integers import to_integers


def assign(
    source: Graph, options: Options, capabilities: Capabilities, calibration: Calls | None = None
) -> Assignment:
    """The graph in the target's arithmetic. Ports keep their types, and nodes the names of what they hold."""
    options = _with_mx_weights_cast(options, capabilities)
    quantized = any(_quantizes_activations(node) for node in source.nodes)
    casts = bool(options.auto_cast or options.auto_cast_type or options.quantize_weights)
    _check(options, capabilities, quantized, casts, bool(calibration))
    if capabilities.integers:
        if own := [node.layer for node in source.nodes if isinstance(node.op, ops.UserKernel)]:
            raise Refusal("calls an NKI kernel, which only a NeuronCore runs", "Compile for trn2.", own[0])
        source = lookups.as_products(scans.fused(source))
    if quantized:
        result = _keep_quantization(source, options, capabilities, casts)
    elif calibration and not casts:
        result = to_integers(rebuild(source, _with_float_weights), options, capabilities, calibration)
    else:
        source = narrow_weights.as_they_arrive(source) if capabilities.widens_weights else source
        result = to_floats(rebuild(source, _with_float_weights), options, capabilities, calibration)
    # Last, since the integer lowering would cancel the steps that round.
    return replace(result, graph=roundings.without_foreign_types(result.graph, capabilities.floats))


def _with_mx_weights_cast(options: Options, capabilities: Capabilities) -> Options:
    """MX weights multiply only MX activations, so to ask for them is to ask for that cast."""
    kind = options.quantize_weights
    if kind != "mxfp8" and kind != "mxfp4":
        return options
    if not capabilities.microscaling:
        raise Refusal(
            f"{options.target} has no {kind}", "Target trn3, or use fp8 or int4.", "--quantize-weights"
        )
    if options.auto_cast == "none" or options.auto_cast_type not in (None, "bf16", kind):
        raise Refusal(
            f"{kind} casts the activations too", "Leave the auto-cast flags out.", "--quantize-weights"
        )
    return replace(options, auto_cast_type=kind, quantize_weights=None)


def _check(
    options: Options, capabilities: Capabilities, quantized: bool, casts: bool, has_data: bool
) -> None:
    problems = Problems()
    asked = [flag(name) for name in ("quantize", "min_sqnr") if getattr(options, name) is not None]
    if options.quantize_weights and quantized:
        problems.add("the model is quantized already", "Leave it out.", "--quantize-weights")
    pins = ["[precision]"] if options.directives.get("precision") else []
    for where in asked + pins:
        if quantized:
            problems.add("the model is quantized already", "Leave it out, or give the float model.", where)
        elif not has_data:
            problems.add("needs typical inputs", "Give them with --calibrate DATA.", where)
        elif casts and where != "--min-sqnr":
            other = "--quantize-weights" if options.quantize_weights else "auto-cast"
            problems.add(f"cannot be combined with {other}", "Choose integers or narrow floats.", where)
    if options.auto_cast != "none" and cast_type(options, capabilities) is None:
        known = ", ".join(
            x for x in CAST_TYPES if cast_type(replace(options, auto_cast_type=x), capabilities)
        )
        what = f"{options.target} cannot multiply {options.auto_cast_type}"
        problems.add(what, f"Choose from: {known}.", "--auto-cast-type")
    elif quantized and options.auto_cast_type in MX_WEIGHT_BITS:
        problems.add("the model is quantized already", "Give the float model.", "--auto-cast-type")
    problems.refuse_if_any()


def _keep_quantization(
    source: Graph, options: Options, capabilities: Capabilities, casts: bool
) -> Assignment:
    notes = ["The model keeps its own quantization."]
    types: dict[Node, DType] = {}
    if casts and options.auto_cast != "none" and (dtype := cast_type(options, capabilities)):
        chosen = autocast.choose(source, dtype, capabilities.floats, everything=False)
        types = {node: wanted for node, wanted in chosen.items() if not _multiplies_codes(node)}
        notes.append(
            f"Auto-cast to {type_name(dtype)} applies to its float matmuls and convolutions ({len(types)})."
        )
    lowered = lower_codes(source, types, capabilities)
    return replace(lowered, notes=(*notes, *lowered.notes))


def _quantizes_activations(node: Node) -> bool:
    return isinstance(node.op, ops.Quantize | ops.Dequantize) and not node.inputs[0].is_constant


def _multiplies_codes(node: Node) -> bool:
    return all(isinstance(operand.op, ops.Dequantize) for operand in node.inputs[:2])


def _with_float_weights(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
    constant = constant_value(node) if isinstance(node.op, ops.Dequantize) else None
    return with_operands(b, node, operands) if constant is None else b.constant(constant, node.dtype)

"""Decides whether a model is the one that was compiled, by what it computes and not by how it was saved."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilewright.artifact.bundle import Artifact
from tilewright.artifact.fingerprint import fingerprint, telltales
from tilewright.ir import Array, Graph, Node, ops, serialize
from tilewright.ir.loss import Loss
from tilewright.precision.accuracy.loss import LossTally, is_choice
from tilewright.runtime.check.difference import Difference
from tilewright.runtime.check.exact import Exact
from tilewright.runtime.check.results import Finding

PROMISE = "the model that was compiled"

# Two formats of one model differ by the float32 rounding of folded constants: about 140 dB, less what a
# standardized feature cancels. Where the model rounds, that difference can tip a step, which then spreads.
_LEAST_SQNR_DB = {False: 70, True: 30}
_LEAST_AGREEMENT = {False: 0.99, True: 0.9}
_FLOAT32_NOISE = 3e-7


class Identity:
    """Compares with the artifact's copy of the source on the check's data, or else with its fingerprint."""

    def __init__(self, compiled: Artifact, canonical: Graph) -> None:
        self._compiled, self._canonical = compiled, canonical
        self._pairs: dict[str, tuple[str, Node, Node]] = {}
        """By key: an output, and one of its telltales in the given model and in the compiled one."""
        reference = compiled.reference
        if reference is None or _is_copy(reference, canonical):
            return
        for name, output in reference.outputs.items():
            given, kept = telltales(canonical.outputs[name]), telltales(output)
            alike = [x.type.size for x in given] == [x.type.size for x in kept]
            for pair in zip(given, kept, strict=True) if alike else [(given[0], kept[0])]:
                self._pairs[str(len(self._pairs))] = name, *pair
        self._given = Exact(replace(canonical, outputs={key: x for key, (_, x, _) in self._pairs.items()}))
        self._kept = Exact(replace(reference, outputs={key: x for key, (_, _, x) in self._pairs.items()}))
        self._losses = LossTally(self._kept.graph)
        self._differences = {key: Difference() for key in self._pairs}

    @property
    def is_recorded(self) -> bool:
        return self._compiled.reference is not None or bool(self._compiled.source.fingerprint)

    def add(self, inputs: Mapping[str, Array]) -> None:
        """The inputs of one call."""
        if not self._pairs:
            return
        given, kept = self._given.outputs(inputs), self._kept.outputs(inputs)
        for key, (_, ours, theirs) in self._pairs.items():
            given[key] = ours.type.real_values(given[key]).reshape(theirs.shape)
            kept[key] = theirs.type.real_values(kept[key])
            self._differences[key].add(given[key], kept[key], None)
        self._losses.add(given, kept)

    def failures(self) -> list[Finding]:
        """One for each output at which the models differ."""
        rounds = any(map(_rounds, self._canonical.nodes))
        failures: dict[str, Finding] = {}
        for name, loss, difference in self._on_the_data() if self._pairs else self._on_the_probe():
            if name not in failures and not _is_same(loss, difference, rounds):
                fields = {"layer": name, "nodes": (), "reference": "end-to-end", "loss": loss}
                failures[name] = Finding.of(difference, False, promise=PROMISE, passed=False, **fields)
        return list(failures.values())

    def _on_the_data(self) -> list[tuple[str, Loss, Difference]]:
        losses = self._losses.losses().items()
        return [(self._pairs[key][0], loss, self._differences[key]) for key, loss in losses]

    def _on_the_probe(self) -> list[tuple[str, Loss, Difference]]:
        facts, results = self._compiled.source, []
        given = fingerprint(self._canonical, facts.input_ranges) if facts.fingerprint else {}
        for name, tensors in facts.fingerprint.items():
            nodes = telltales(self._canonical.outputs[name])
            for node, ours, theirs in zip(nodes, given.get(name, ()), tensors, strict=False):
                # One tipped choice changes a mean of many, so the scores speak for their choices.
                if theirs and len(ours) == len(theirs) and not (is_choice(node) and len(nodes) > 1):
                    results.append((name, *_apart(np.array(ours), np.array(theirs), is_choice(node))))
        return results


def _apart(given: Array, kept: Array, are_choices: bool) -> tuple[Loss, Difference]:
    difference = Difference()
    difference.add(given, kept, None)
    agreement = float(np.mean(given == kept)) if are_choices else None
    noise = float(np.square(given - kept).mean())
    return Loss(samples=1, noise=noise, spread=float(kept.var()), agreement=agreement), difference


def _is_same(loss: Loss, difference: Difference, rounds: bool) -> bool:
    if loss.agreement is not None:
        return loss.agreement >= _LEAST_AGREEMENT[rounds]
    close = loss.sqnr_db >= _LEAST_SQNR_DB[rounds] or difference.relative_noise <= _FLOAT32_NOISE
    return close and not difference.new_non_finite


def _rounds(node: Node) -> bool:
    """Whether the model quantizes here, or works in a narrow float."""
    narrow = node.dtype.is_float and node.dtype.itemsize < 4
    return bool(node.inputs) and (narrow or isinstance(node.op, ops.Quantize))


def _is_copy(reference: Graph, canonical: Graph) -> bool:
    (structure, constants), (other, others) = map(serialize.encode, (reference, canonical))
    same = {**structure, "name": ""} == {**other, "name": ""}
    return same and all(x.data.tobytes() == others[key].data.tobytes() for key, x in constants.items())

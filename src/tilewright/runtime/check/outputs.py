"""Judges the outputs of the emitted code against the source model's, from the model's inputs."""

from collections.abc import Mapping

from tilewright.artifact.bundle import Artifact
from tilewright.ir import Array, Graph
from tilewright.precision.accuracy.loss import LossTally, is_choice
from tilewright.runtime.check import contract
from tilewright.runtime.check.contract import Promise
from tilewright.runtime.check.difference import Difference
from tilewright.runtime.check.results import Finding


class Outputs:
    def __init__(self, compiled: Artifact, canonical: Graph, imported: Graph) -> None:
        self._compiled, self._canonical = compiled, canonical
        self._steps = {name: contract.step_of(node) for name, node in imported.outputs.items()}
        self._differences = {name: Difference() for name in compiled.outputs}
        self._losses = LossTally(canonical)

    def add(self, found: Mapping[str, Array], expected: Mapping[str, Array], rows: int) -> None:
        """The real values of one call, of whose samples `rows` are the user's."""
        self._losses.add(found, expected, rows)
        for name, difference in self._differences.items():
            difference.add(found[name], expected[name], self._steps[name])

    def findings(self, promises: Mapping[str, Promise], like_calibration: bool) -> list[Finding]:
        """The loss that `compile` measured binds only on data that is meant to be `like_calibration`."""
        program, losses = self._compiled.program.graph, self._losses.losses()
        findings = []
        for name, difference in self._differences.items():
            promise, loss, node = promises[name], losses.get(name), program.outputs[name]
            promised, passed = promise.value, promise.is_kept(difference)
            measured = self._compiled.source.losses.get(name) if like_calibration else None
            as_measured = False
            if measured and loss:
                held = f"near the {measured} that compile measured"
                promised = held if promise is Promise.INFORMATIVE else f"{promised}, and {held}"
                as_measured = contract.keeps_to(measured, loss, difference)
                passed &= as_measured
            findings.append(
                Finding.of(
                    difference,
                    self._steps[name] is not None,
                    layer=name,
                    nodes=(program.index[node],) if node.inputs else (),
                    reference="end-to-end",
                    promise=promised,
                    passed=passed,
                    as_measured=as_measured,
                    loss=loss if measured or is_choice(self._canonical.outputs[name]) else None,
                )
            )
        return findings

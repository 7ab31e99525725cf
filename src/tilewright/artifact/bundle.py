"""A compiled model, as `compile` returns it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape

from tilewright.artifact.buckets import Buckets
from tilewright.artifact.fingerprint import Fingerprint
from tilewright.artifact.program import Program
from tilewright.files import StrPath
from tilewright.generation import Generation
from tilewright.ir import Graph, Node, TensorType
from tilewright.ir.loss import Loss
from tilewright.options import Options


@dataclass(frozen=True, kw_only=True)
class SourceFacts:
    """What the runtime must know of the source model without having it."""

    operations: int
    rows_per_call: int | None
    """The batch size, or None if the ports' first axis is not a batch of independent rows."""
    input_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The least and greatest value of each input in the calibration data."""
    losses: Mapping[str, Loss] = field(default_factory=dict)
    """What each output lost on the calibration data. Empty if there was none."""
    fingerprint: Fingerprint = field(default_factory=dict)
    """By which `check` knows a model that is too large to be kept as the reference."""
    has_loops: bool = False
    """Whether its repeats were compiled as loops. Read in that way again, its tensors get the same names."""
    buckets: Buckets | None = None
    """If it was compiled for several lengths. The main program takes the largest."""


@dataclass(frozen=True, repr=False, eq=False)
class Artifact:
    """Save it, or pass it to `tilewright.load` to run it."""

    options: Options
    """What it was compiled with."""
    source: SourceFacts
    program: Program
    reference: Graph | None = None
    """The source model in canonical form, if it is small, so that a report can measure error by itself."""
    entries: Mapping[str, Program] = field(default_factory=dict)
    """Further entry points, which share the weights and the state of `program`."""
    generation: Generation | None = None

    @property
    def name(self) -> str:
        """The source model's."""
        return self.program.graph.name

    @property
    def target(self) -> str:
        """The device that it is for."""
        return self.options.target

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The shape and element type of each, in the source model's order."""
        return self._shown(self.program.graph.inputs)

    @property
    def outputs(self) -> dict[str, TensorType]:
        """The same for the results."""
        return self._shown(self.program.graph.outputs)

    def _shown(self, ports: Mapping[str, Node]) -> dict[str, TensorType]:
        return {name: node.type for name, node in ports.items() if name not in self.program.graph.state}

    def save(self, path: StrPath) -> None:
        """Write a .twx file. The same artifact always gives the same bytes."""
        from tilewright.artifact.archive import write_artifact

        write_artifact(self, path)

    def __repr__(self) -> str:
        return f"<Artifact {self.name!r} for {self.target}, {len(self.program.summary.layers)} layers>"

    def _repr_html_(self) -> str:
        """The summary that Jupyter shows."""
        summary = self.program.summary
        rows = [
            *(("input", name, str(port)) for name, port in self.inputs.items()),
            *((layer.kind, layer.name, f"{layer.precision}; {layer.mapping}") for layer in summary.layers),
            *(("output", name, str(port)) for name, port in self.outputs.items()),
            *(("uses", usage.resource, str(usage)) for usage in summary.usage),
        ]
        cells = ("".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in row) for row in rows)
        title = f"<caption><b>{escape(self.name)}</b> for {escape(self.target)}</caption>"
        notes = "".join(f"<p>{escape(note)}</p>" for note in summary.notes)
        return f"<table>{title}{''.join(f'<tr>{row}</tr>' for row in cells)}</table>{notes}"

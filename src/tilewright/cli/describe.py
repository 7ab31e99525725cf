"""Descriptions of artifacts that several commands print."""

from collections.abc import Mapping

from tilewright.artifact.bundle import Artifact
from tilewright.ir import TensorType


def port_rows(inputs: Mapping[str, TensorType], outputs: Mapping[str, TensorType]) -> list[tuple[str, str]]:
    sides = (("input", inputs), ("output", outputs))
    return [(side, f"{name}: {port}") for side, ports in sides for name, port in ports.items()]


def overview(artifact: Artifact) -> list[tuple[str, str]]:
    summary = artifact.program.summary
    rows = port_rows(artifact.inputs, artifact.outputs)
    precisions = ", ".join(dict.fromkeys(layer.precision for layer in summary.layers))
    rows.append(("layers", f"{len(summary.layers)} ({precisions})" if precisions else "0"))
    rows += [(usage.resource, str(usage)) for usage in summary.usage]
    if artifact.generation:
        rows.append(("max length", f"{artifact.generation.max_length:,} tokens"))
    if buckets := (artifact.generation or artifact.options).buckets:
        rows.append(("buckets", ", ".join(map(str, buckets))))
    if summary.host_ops:
        rows.append(("on the host", ", ".join(summary.host_ops)))
    return rows

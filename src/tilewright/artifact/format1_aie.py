"""Mends the AI Engine firmware of a format-1 artifact, which AMD's tools would refuse or run wrongly.

This is frozen, like the format. It knows the text and the tables that were released, and nothing of today's
back end. The results stay as they were on the released simulator. What no edit can mend is listed in a file
among the sources, which `export` and `build` report.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tilewright.artifact.format1_headers import EDITS
from tilewright.ir import Array

_ROW_BYTES = 16
_BLOCK_BYTES = 4 * _ROW_BYTES
"""Two rows of a table, each twice. Every table starts at a multiple of this in its array."""
_MOST_CONSTANTS = 16
"""Each may take 64 bytes of the stack, and so many leave half of it for all else."""


def mend(target: str, graph: Mapping[str, Any], sources: dict[str, str], arrays: dict[str, Array]) -> None:
    """Edits `sources` and `arrays` in place. `graph` is the data of `ir.json`."""
    for header, edits in EDITS.items():
        if (path := f"src/kernels/{header}") in sources:
            for old, new in edits.items():
                sources[path] = sources[path].replace(old, new)
    if faults := list(_stack_faults(sources)):
        sources["KNOWN_FAULTS.txt"] = "".join(f"{fault}\n" for fault in faults)
    if target == "vek385":
        tables = set(_stored_tables(graph, arrays))
        parameters = [name for name in arrays if name.startswith("plan.json/") and ".in[" in name]
        arrays |= {name: _with_wide_rows(arrays[name], tables) for name in parameters}


def upgrade_plan(plan: dict[str, Any]) -> None:
    for value in plan["values"]:
        for piece in value["pieces"]:
            piece["pattern"] = piece.pop("walk")


def _stack_faults(sources: Mapping[str, str]) -> Iterator[str]:
    """A stack has its address among the buffers', so no edit can make it larger."""
    for path, text in sources.items():
        counts = (line.count("tw::step::Constant<") for line in text.splitlines())
        if path.endswith(".cpp") and (most := max(counts)) > _MOST_CONSTANTS:
            yield (
                f"{path}: its formula holds {most} constants, which may overflow the 2 KB stack that "
                "an earlier release gave every kernel. Compile the model again, which sizes each stack."
            )


def _stored_tables(graph: Mapping[str, Any], arrays: Mapping[str, Array]) -> Iterator[bytes]:
    """Each look-up table as format 1 laid it out for both devices, with every 16 bytes twice."""
    for node in graph["nodes"]:
        if node["op"] in ("Lookup", "Interpolate", "IntegerSoftmax", "ByteNormalize"):
            entries = arrays[f"ir.json/{node['inputs'][1]}"]
            if node["op"] == "Lookup":
                entries = entries.astype(np.int32).astype(np.int16)
            elif node["op"] == "Interpolate":
                entries = np.stack([arrays[f"ir.json/{node['inputs'][2]}"], entries], 1).astype(np.int32)
            yield entries.ravel().view(np.uint8).reshape(-1, _ROW_BYTES).repeat(2, axis=0).tobytes()


def _with_wide_rows(array: Array, tables: set[bytes]) -> Array:
    """AIE-MLv2 reads tables with every 32 bytes twice, so the rows A A B B become A B A B."""
    old, new = array.tobytes(), array.copy()
    for table in tables:
        rows = np.frombuffer(table, np.uint8).reshape(-1, 2, 2, _ROW_BYTES).swapaxes(1, 2).ravel()
        for start in range(0, len(old), _BLOCK_BYTES):
            if old.startswith(table, start):
                new.view(np.uint8)[start : start + len(table)] = rows
    return new

"""Brings an older artifact up to the current format, one version at a time, before live classes see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.artifact import format1, format1_aie, format1_neuron
from tilewright.ir import Array

FORMAT_VERSION = 2


@dataclass
class Contents:
    """An artifact as plain data, which an upgrade edits in place."""

    manifest: dict[str, Any]
    plan: dict[str, Any]
    graphs: dict[str, dict[str, Any]]
    """By the name of the member, such as `ir.json`."""
    sources: dict[str, str]
    arrays: dict[str, Array]
    """By the member that refers to each and its name there, such as `plan.json/host[0]`."""


def upgraded(contents: Contents, version: int) -> Contents:
    for step in range(version, FORMAT_VERSION):
        _UPGRADES[step](contents)
    return contents


def _from_format1(contents: Contents) -> None:
    format1.validate(contents.manifest, contents.plan, contents.graphs.values())
    if (target := contents.manifest["options"]["target"]) in format1.AIE_TARGETS:
        format1_aie.mend(target, contents.graphs["ir.json"], contents.sources, contents.arrays)
        format1_aie.upgrade_plan(contents.plan)
    else:
        contents.sources, contents.plan = format1_neuron.mended(contents.sources, contents.plan)


_UPGRADES: Mapping[int, Callable[[Contents], None]] = {1: _from_format1}

"""Compares the emitted code with the IR and with the source model, layer by layer."""

from tilewright.runtime.check.compare import check, compare
from tilewright.runtime.check.results import CheckReport, Finding

__all__ = ["CheckReport", "Finding", "check", "compare"]

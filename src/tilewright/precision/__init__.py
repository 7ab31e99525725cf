"""Decides the arithmetic: keeps a model's quantization, calibrates it to integers, or casts its floats."""

from tilewright.precision.assignment import Assignment
from tilewright.precision.capabilities import Capabilities
from tilewright.precision.pipeline import assign

__all__ = ["Assignment", "Capabilities", "assign"]

"""Mends the NKI source in a format-1 artifact, where it breaks a rule of AWS's compiler.

It knows only the text that format 1 holds, so it does not follow the back end. No mend changes a result.
"""

import re
from collections.abc import Mapping
from typing import Any

_COLLECTIVE_CALL = re.compile(r"^ +kernels\.all_(?:reduce|gather)\w*\(([^)]*)\)", re.MULTILINE)
_NAMED_SHARED_HBM = re.compile(r'nl\.shared_hbm(?=,\s+name="(\w+)")')
_NARROW_TRANSPOSES = re.compile(
    r"^( +flipped\d* = nl\.ndarray\(\(((?:[^,\n]+, ){1,2}))([^,\n]+)"
    r"(\), dtype=nl\.b?float(16|8)\w*, buffer=nl\.psum\))$",
    re.MULTILINE,
)
_BARRIER = re.compile(r"^( +)nisa\.core_barrier\(", re.MULTILINE)
_LAST_IMPORT = "\nfrom .staging import fetch, flush, on_chip\n"
# No tensor's name begins with an underscore, so none can hide this one.
_BARRIER_IMPORT = """
try:
    from nki.lnc import core_barrier as _core_barrier
except ImportError:  # Before NKI 0.8
    from nki.isa import core_barrier as _core_barrier
"""
_PSUM_WORD_BITS = 32


def mended(sources: Mapping[str, str], plan: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    model, kernels = sources["model.py"], sources["kernels.py"]
    if plan["cores"] == 1:
        model = _with_private_collective_buffers(model)
    model = _with_current_barriers(model)
    added = model.count("\n") - sources["model.py"].count("\n")
    return (
        {**sources, "model.py": model, "kernels.py": _NARROW_TRANSPOSES.sub(_padded_to_words, kernels)},
        {**plan, "layers": [[line + added, name] for line, name in plan["layers"]]},
    )


def _with_private_collective_buffers(model: str) -> str:
    """From NKI 0.7 on, a collective on one physical core cannot use shared HBM."""
    operands = {name for listed in _COLLECTIVE_CALL.findall(model) for name in re.findall(r"\w+", listed)}
    return _NAMED_SHARED_HBM.sub(lambda found: "nl.private_hbm" if found[1] in operands else found[0], model)


def _with_current_barriers(model: str) -> str:
    """NKI 0.8 moved `core_barrier` to `nki.lnc`."""
    model, count = _BARRIER.subn(r"\1_core_barrier(", model)
    return model.replace(_LAST_IMPORT, _LAST_IMPORT + _BARRIER_IMPORT, 1) if count else model


def _padded_to_words(found: re.Match[str]) -> str:
    """A write to PSUM must start on a word, and attention puts its transposes side by side there."""
    head, outer, width, tail, bits = found.groups()
    step = _PSUM_WORD_BITS // int(bits)
    if width.isdigit() and int(width) % step == 0:
        return found[0]
    padded = (
        -(-int(width) // step) * step if width.isdigit() else f"({width} + {step - 1}) // {step} * {step}"
    )
    return f"{head}{padded}{tail}[{':, ' * outer.count(',')}0:{width}]"

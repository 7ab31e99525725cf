"""The order in which Keras runs the calls of a functional model, on which some masks depend."""

import graphlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

Key: TypeAlias = tuple[str, int]
"""A layer's name, and the number of one of its calls."""


def running_order(needs: Mapping[Key, Sequence[Key]], outputs: Sequence[Key]) -> list[Key]:
    """The calls that the outputs need, the farthest from an output first."""
    graphlib.TopologicalSorter(needs).prepare()
    depths: dict[Key, int] = {}
    of_layers: Counter[str] = Counter()
    for key in reversed(_depth_first(needs, outputs)):
        depths[key] = of_layers[key[0]] = max(depths.get(key, 0), of_layers[key[0]])
        for needed in needs.get(key, ()):
            depths[needed] = max(depths.get(needed, 0), depths[key] + 1)
    return sorted(depths, key=lambda key: -depths[key])


def _depth_first(needs: Mapping[Key, Sequence[Key]], outputs: Sequence[Key]) -> list[Key]:
    finished: dict[Key, None] = {}
    stack = list(reversed(outputs))
    while stack:
        if waiting := [key for key in needs.get(stack[-1], ()) if key not in finished]:
            stack += reversed(waiting)
        else:
            finished.setdefault(stack.pop())
    return list(finished)

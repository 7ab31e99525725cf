"""Which regions of a buffer overlap each other."""

import numpy as np

from tilewright.hardware.neuron.timing.trace import Region, boxes_overlap

_FEW = 12
_ROWS_AT_ONCE = 256


def overlapping(regions: list[Region]) -> list[list[int]]:
    """For each region, the positions of the others that it overlaps."""
    if len(regions) <= _FEW:
        return [
            [j for j, other in enumerate(regions) if other is not one and boxes_overlap(one.box, other.box)]
            for one in regions
        ]
    boxes = np.array([region.box for region in regions], np.int64)
    order = np.argsort(boxes[:, 2], kind="stable")
    boxes = boxes[order]
    found: list[list[int]] = [[] for _ in regions]
    for start in range(0, len(boxes), _ROWS_AT_ONCE):
        # In order of first byte, a box can overlap only those later ones that begin before it ends.
        rows = boxes[start : start + _ROWS_AT_ONCE]
        end = int(np.searchsorted(boxes[:, 2], rows[:, 3].max()))
        a, b = rows.T[:, :, None], boxes[start:end].T[:, None, :]
        first, second = np.nonzero(np.triu((b[2] < a[3]) & (a[0] < b[1]) & (b[0] < a[1]), 1))
        a, b = boxes[start + first].T, boxes[start + second].T
        shift = (b[2] - a[2]) % np.maximum(a[4], 1)
        meet = (a[4] == 0) | (a[4] != b[4]) | (shift < a[5]) | (shift + b[5] > a[4])
        for i, j in zip(
            order[start + first[meet]].tolist(), order[start + second[meet]].tolist(), strict=True
        ):
            found[i].append(j)
            found[j].append(i)
    return found

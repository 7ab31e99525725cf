"""Addresses in a tile's memory. A bank serves one access per cycle, so busy arrays get banks of their own."""

from functools import lru_cache
from itertools import combinations, product
from typing import NamedTuple

from tilewright.counting import round_up
from tilewright.targets.aie.model.layer import ALIGNMENT

_LIGHT_DUTY = 0.1
"""That of a buffer which a kernel only copies."""


class Request(NamedTuple):
    size: int
    duty: float
    """The share of a firing's cycles in which the core uses it."""
    half: int | None = None
    """Of a ping-pong buffer. The core uses one half while a DMA moves the other."""
    dma_duty: float = 0


@lru_cache(maxsize=1024)
def addresses(requests: tuple[Request, ...], banks: int, bank_bytes: int) -> tuple[int, ...] | None:
    """An address for each request, or None if they do not fit."""
    sizes = [round_up(request.size, ALIGNMENT) for request in requests]
    if sum(sizes) > banks * bank_bytes:
        return None
    # Large arrays have few places to go, and busy ones lose most in a bad place. Either may choose first.
    numbers = range(len(requests))
    orders = dict.fromkeys(
        tuple(sorted(numbers, key=lambda n: (-(sizes[n] // large), -requests[n].duty)))
        for large in (bank_bytes // 2, bank_bytes)
    )
    layouts = [found for order in orders if (found := _one_by_one(requests, sizes, order, banks, bank_bytes))]
    if layouts:
        return min(layouts, key=lambda found: _cost(requests, found, bank_bytes))
    # Some arrays must share a bank. Those of the inner loop come first, as a clash stalls each of its passes.
    inner = tuple(Request(x.size, x.duty * (x.duty > _LIGHT_DUTY), x.half) for x in requests)
    rows = [*_in_rows(sizes, banks, bank_bytes), _at_both_ends(requests, sizes, banks * bank_bytes)]
    return min(rows, key=lambda found: [_cost(each, found, bank_bytes) for each in (inner, requests)])


def _one_by_one(
    requests: tuple[Request, ...], sizes: list[int], order: tuple[int, ...], banks: int, bank_bytes: int
) -> tuple[int, ...] | None:
    free = [(0, banks * bank_bytes)]
    tenants: list[list[Request]] = [[] for _ in range(banks)]
    found = [0] * len(requests)
    for n in order:
        request, size = requests[n], sizes[n]
        places = []
        for low, high in free:
            for start in (low, *range(round_up(low + 1, bank_bytes), high, bank_bytes), high - size):
                if low <= start <= high - size:
                    parts = _shares(request, start, bank_bytes)
                    cost = sum(
                        _clash(part, other) * part.size for bank, part in parts for other in tenants[bank]
                    )
                    places.append((round(cost / size, 4), len(parts), start, (low, high)))
        if not places:
            return None
        _, _, found[n], (low, high) = min(places)
        free.remove((low, high))
        free += [(low, found[n]), (found[n] + size, high)]
        for bank, part in _shares(request, found[n], bank_bytes):
            tenants[bank].append(part)
    return tuple(found)


def _cost(requests: tuple[Request, ...], found: tuple[int, ...], bank_bytes: int) -> float:
    parts = [
        (bank, part, part.size / request.size)
        for request, start in zip(requests, found, strict=True)
        for bank, part in _shares(request, start, bank_bytes)
    ]
    return sum(_clash(a[1], b[1]) * a[2] * b[2] for a, b in combinations(parts, 2) if a[0] == b[0])


def _in_rows(sizes: list[int], banks: int, bank_bytes: int) -> list[tuple[int, ...]]:
    """For a full tile: the arrays in a row, with the two largest small ones in any of the gaps."""
    by_size = sorted(range(len(sizes)), key=lambda n: -sizes[n])
    large = [n for n in by_size if 2 * sizes[n] > bank_bytes]
    small = by_size[len(large) :]

    def laid_out(gaps: tuple[int, ...]) -> tuple[int, ...]:
        order = [*large, *small[len(gaps) :]]
        for n, gap in sorted(zip(small, gaps, strict=False), key=lambda pair: -pair[1]):
            order.insert(gap, n)
        found, at, slack = [0] * len(sizes), 0, banks * bank_bytes - sum(sizes)
        for n in order:
            if n in large and (skip := -at % bank_bytes) <= min(slack, sizes[n]):
                at, slack = at + skip, slack - skip
            found[n], at = at, at + sizes[n]
        return tuple(found)

    return list(map(laid_out, product(range(len(large) + 1), repeat=min(2, len(small)))))


def _at_both_ends(requests: tuple[Request, ...], sizes: list[int], room: int) -> tuple[int, ...]:
    """For a full tile: the largest array first, the busiest of the others last, and idle ones between."""
    largest = sizes.index(max(sizes))
    found, at = [0] * len(sizes), room
    for n in sorted(set(range(len(sizes))) - {largest}, key=lambda n: (-requests[n].duty, n)):
        found[n] = at = at - sizes[n]
    return tuple(found)


def _shares(request: Request, start: int, bank_bytes: int) -> list[tuple[int, Request]]:
    """The part of a request in each bank that it covers."""
    parts = []
    for bank in range(start // bank_bytes, (start + request.size - 1) // bank_bytes + 1):
        size = min(start + request.size, (bank + 1) * bank_bytes) - max(start, bank * bank_bytes)
        parts.append((bank, request._replace(size=size)))
    return parts


def _clash(one: Request, other: Request) -> float:
    """The share of the cycles that is lost if both lie in one bank."""
    if None not in (one.half, other.half) and one.half != other.half:
        return (one.duty * other.dma_duty + other.duty * one.dma_duty) / 2
    together = (
        max(0, one.duty + other.duty - 0.9) * bool(one.duty and other.duty) + 0.1 * one.duty * other.duty
    )
    dma = (one.duty * other.dma_duty + other.duty * one.dma_duty) * (
        (one.half is None) != (other.half is None)
    )
    return (together + dma) * (1 if one.half is None and other.half is None else 0.5)

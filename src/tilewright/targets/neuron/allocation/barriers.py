"""Where the two cores of a logical core must meet, as one is to read what the other wrote."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from tilewright.targets.neuron.allocation.calls import KernelCall
from tilewright.targets.neuron.schedule.views import Buffer, Role
from tilewright.targets.neuron.writer.access import Box


class Barriers:
    def __init__(self, calls: Sequence[KernelCall], places: Mapping[Buffer, Sequence[int]]) -> None:
        """`places` gives the calls that use each buffer."""
        self._calls, self._places = calls, places
        self.after: dict[int, list[Buffer]] = {}
        """The buffers that are exchanged after the call at each place."""
        exchanges = [
            (*found, buffer) for buffer, users in places.items() for found in _exchanges(buffer, users, calls)
        ]
        # A barrier stalls both cores, so they meet as late as they can, and then settle all that they can.
        meeting = -1
        for written, needed, buffer in sorted(exchanges, key=lambda exchange: exchange[1]):
            meeting = meeting if meeting >= written else needed - 1
            self.after.setdefault(meeting, []).append(buffer)
        self._meetings = sorted(self.after)

    def races(self, buffer: Buffer, place: int, reads: Mapping[int, Box]) -> bool:
        """Whether a core would read what the other writes, earlier or later, with no barrier between."""
        if buffer.role in (Role.INPUT, Role.CONSTANT):
            return False
        stretch = bisect_left(self._meetings, place)
        return any(
            box.meets(written)
            for other in self._places[buffer]
            if bisect_left(self._meetings, other) == stretch
            for core, box in reads.items()
            for written in self._calls[other].boxes(buffer, 1 - core, writes=True)
        )


def _exchanges(buffer: Buffer, places: Sequence[int], calls: Sequence[KernelCall]) -> list[tuple[int, int]]:
    """Pairs of places: after the first and before the second, the cores must meet."""
    found: list[tuple[int, int]] = []
    written: list[tuple[int, int, Box]] = []
    for place in places:
        call = calls[place]
        reads = [(core, box) for core in call.cores for box in call.boxes(buffer, core, writes=False)]
        if any(
            reader != writer and box.meets(other) for reader, box in reads for _, writer, other in written
        ):
            last = written[-1][0]
            # Bands on the two cores run side by side only if no barrier stands between them.
            found.append((last, place if call.step.core is None else last + 1))
            written = []
        written += [
            (place, core, box) for core in call.cores for box in call.boxes(buffer, core, writes=True)
        ]
    return found

"""Whether the tiles that are live together fit SBUF and PSUM. A tile is live from first use to last."""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.counting import round_up
from tilewright.errors import Problem, Refusal
from tilewright.hardware.neuron import Device
from tilewright.hardware.neuron.timing.trace import Buffer, Trace, Unit


class Move(NamedTuple):
    """A tile leaves its memory, or comes back, just before an instruction."""

    tile: Buffer
    returning: bool


def room(device: Device, memory: str) -> int:
    """Bytes in each partition."""
    return device.sbuf_bytes_per_partition if memory == "sbuf" else device.psum_banks * device.psum_bank_bytes


def footprint(device: Device, tile: Buffer) -> int:
    """A tile takes its bytes in every partition, and in PSUM whole banks."""
    unit = 4 if tile.memory == "sbuf" else device.psum_bank_bytes
    return round_up(tile.size, unit)


def check_capacity(trace: Trace, device: Device) -> Iterator[Problem]:
    """Warn of a memory that overflows, so that AWS's compiler would spill; refuse what no spill can save."""
    for memory in ("sbuf", "psum"):
        peak, at = _peak(trace, device, memory)
        if peak > room(device, memory) and (moves := _spills(trace, device, memory)):
            left = sum(not move.returning for here in moves.values() for move in here)
            yield Problem(
                f"the tiles that are live here take {peak:,} bytes in each partition, and {memory.upper()} "
                f"has {room(device, memory):,}; the time includes {left:,} spill{'s' * (left > 1)}",
                "Use smaller tiles, or finish with some before starting on others.",
                str(trace.instructions[at].site),
            )


def plan_spills(trace: Trace, device: Device) -> dict[int, list[Move]]:
    """The moves to make before each instruction, by its number."""
    moves: dict[int, list[Move]] = defaultdict(list)
    for memory in ("sbuf", "psum"):
        if _peak(trace, device, memory)[0] > room(device, memory):
            for number, here in _spills(trace, device, memory).items():
                moves[number] += here
    return dict(moves)


def peak_bytes(trace: Trace, device: Device, memory: str) -> int:
    """The most that live tiles take in a partition, or the highest address of a placed one."""
    placed = (tile.address + tile.size for tile in trace.tiles if tile.placed and tile.memory == memory)
    return max([_peak(trace, device, memory)[0], *placed])


def _peak(trace: Trace, device: Device, memory: str) -> tuple[int, int]:
    """The most bytes that are ever live, and the instruction at which they first are."""
    tiles = [tile for tile in trace.tiles if tile.memory == memory]
    if all(tile.placed for tile in tiles):
        return 0, 0
    ends = sorted((tile.last_use, footprint(device, tile)) for tile in tiles)
    live = ended = peak = at = 0
    for tile in tiles:
        while ends[ended][0] < tile.first_use:
            live -= ends[ended][1]
            ended += 1
        live += footprint(device, tile)
        if live > peak:
            peak, at = live, tile.first_use
    return peak, at


def _spills(trace: Trace, device: Device, memory: str) -> dict[int, list[Move]]:
    """Make room by sending away the tile whose next use is farthest off."""
    uses: dict[Buffer, list[int]] = defaultdict(list)
    needs: dict[int, list[Buffer]] = defaultdict(list)
    for number, instruction in enumerate(trace.instructions):
        for tile in dict.fromkeys(region.buffer for region in (*instruction.reads, *instruction.writes)):
            if tile.memory == memory and not tile.placed:
                uses[tile].append(number)
                needs[number].append(tile)
    placed = [tile for tile in trace.tiles if tile.placed and tile.memory == memory]
    limit = room(device, memory)
    moves: dict[int, list[Move]] = defaultdict(list)
    resident: dict[Buffer, int] = {}
    """The tiles in the memory, each with its next use."""
    held = 0
    for number, wanted in needs.items():
        arriving = [tile for tile in wanted if tile not in resident]
        held += sum(footprint(device, tile) for tile in arriving)
        resident.update(dict.fromkeys(wanted, number))
        reserved = _placed_bytes(placed, number) if arriving else 0
        while held + reserved > limit and arriving:
            movable = [
                tile for tile, use in resident.items() if use > number and not _summing(trace, tile, use)
            ]
            if not movable:
                if held > limit:
                    raise _no_room(trace, number, memory, held, limit)
                break
            victim = max(movable, key=resident.__getitem__)
            del resident[victim]
            held -= footprint(device, victim)
            moves[number].append(Move(victim, False))
        if returning := [Move(tile, True) for tile in arriving if tile.first_use < number]:
            moves[number] += returning
        for tile in wanted:
            if tile.last_use == number:
                del resident[tile]
                held -= footprint(device, tile)
            else:
                resident[tile] = uses[tile][bisect.bisect_right(uses[tile], number)]
    return moves


def _placed_bytes(placed: list[Buffer], number: int) -> int:
    """What live placed tiles take; bytes that they share count once."""
    total = reached = 0
    for start, size in sorted((t.address, t.size) for t in placed if t.first_use <= number <= t.last_use):
        total += max(0, start + size - max(reached, start))
        reached = max(reached, start + size)
    return total


def _summing(trace: Trace, tile: Buffer, next_use: int) -> bool:
    """Whether a matmul is still to add to the tile. Such a sum does not survive a copy."""
    instruction = trace.instructions[next_use]
    if tile.memory != "psum" or instruction.unit is not Unit.TENSOR:
        return False
    return any(region.buffer is tile for region in instruction.reads)


def _no_room(trace: Trace, number: int, memory: str, held: int, limit: int) -> Refusal:
    what = (
        "this instruction's tiles"
        if memory == "sbuf"
        else "this instruction's tiles and the unfinished matmul sums"
    )
    return Refusal(
        f"{what} take {held:,} bytes in each partition, and {memory.upper()} has {limit:,}",
        "Use smaller tiles." if memory == "sbuf" else "Keep at most 8 banks of sums going at a time.",
        str(trace.instructions[number].site),
    )

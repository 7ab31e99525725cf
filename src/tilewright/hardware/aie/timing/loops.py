"""What the vendor's compiler makes of a firing's loops: which it unrolls, and how far it pipelines them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import inf

from tilewright.counting import ceil_div
from tilewright.hardware.aie.timing.constants import FOLD_LIMIT, Constants
from tilewright.hardware.aie.timing.nest import Body, Loop, inside
from tilewright.hardware.aie.timing.redundancy import without_repeats
from tilewright.hardware.aie.timing.slots import least_interval
from tilewright.hardware.aie.timing.trace import ALL_PASSES, Instruction, LoopFlag, Op

_ACCESSES = {Op.LOAD, Op.STORE, Op.SCALAR_LOAD, Op.SCALAR_STORE, Op.NARROW_STORE}
_ALWAYS_REPEATED = {
    Op.LOAD,
    Op.STORE,
    Op.SCALAR_STORE,
    Op.NARROW_STORE,
    Op.MAC,
    *map(Op, range(Op.RELEASE + 1)),
}
"""A pass that lacks one of these took another path. Others may have stayed in registers since before."""
_UPDATES = 1 << 40
"""Added to the site of an access, for that of the update before it."""


@dataclass(frozen=True)
class Code:
    """A firing, in which only the loops that remain are marked.

    The `offset` of a PASS_END is the number of passes that may be under way at once.
    """

    instructions: list[Instruction]
    size: int
    """The instructions in the program, with the copies that unrolling and pipelining make."""


Length = Callable[[list[Instruction]], float]
"""The cycles that these instructions take by themselves."""


def arrange_loops(executed: list[Instruction], constants: Constants, length: Length) -> Code:
    body = _nested(executed, constants)
    body = without_repeats(body, executed)
    arranger = _Arranger(length)
    _note_steps(body, arranger.steps)
    arranger.add(body, 0, 1)
    return Code(arranger.instructions, round(sum(arranger.copies.values())))


def _nested(executed: list[Instruction], constants: Constants) -> Body:
    """Loops become nodes of a tree, or copies of their bodies."""
    bodies: list[Body] = [[]]
    loops: list[Loop] = []
    sites: dict[tuple[int, int], int] = {}
    body = bodies[0]
    for instruction in executed:
        op = instruction.op
        if op < Op.LOOP:
            body.append(instruction)
        elif op is Op.LOOP:
            fields = instruction.offset
            limit = instruction.parts or FOLD_LIMIT
            loops.append(Loop(instruction.site, fields >> 14, fields >> 6 & 0xFF, fields & 0x3F, limit))
            bodies.append(body := [])
        elif op is Op.PASS_END:
            loops[-1].is_counted &= bool(instruction.offset)
            loops[-1].passes.append(_with_own_sites(body, sites))
            bodies[-1] = body = []
        else:
            after, loop = bodies.pop(), loops.pop()
            body = bodies[-1]
            is_in_unrolled = bool(loops) and loops[-1].copies >= ALL_PASSES
            loop.is_counted |= is_in_unrolled
            loop.height += max((x.height for one in loop.passes for x in one if type(x) is Loop), default=0)
            if loops and loops[-1].fold_limit < inf and _stands_for_overlap(loop, constants):
                loops[-1].fold_limit = inf
            body += _unrolled(loop, constants, sites)
            body += after
    return body


def _with_own_sites(body: Body, sites: dict[tuple[int, int], int]) -> Body:
    """A site comes twice in one pass where the host has a loop or a call, and the core has copies."""
    if len({each.site for each in body}) < len(body):
        seen: Counter[int] = Counter()
        for each in body:
            seen[each.site] -= 1
            if seen[each.site] < -1:
                _rename([each], seen[each.site], sites)
    return body


def _unrolled(loop: Loop, constants: Constants, sites: dict[tuple[int, int], int]) -> Body:
    passes = loop.passes
    if not passes and not loop.flags & LoopFlag.HAS_COUNTER:
        return [Instruction(Op.BRANCH, site=loop.site)]
    if all(type(each) is Instruction and each.op is Op.ADDRESS for body in passes for each in body):
        return []
    copies = len(passes) if _unrolls_unasked(loop, constants) else min(loop.copies, len(passes))
    if loop.copies >= ALL_PASSES:
        copies = len(passes)
    if copies > 1:
        for number, body in enumerate(passes):
            _rename(body, number % copies, sites)
    if copies == len(passes):
        return [each for body in passes for each in body]
    if copies > 1:
        groups = [passes[start : start + copies] for start in range(0, len(passes), copies)]
        loop.passes = [[each for body in group for each in body] for group in groups]
        loop.least_passes //= copies
        if len(passes) % copies:
            return [loop, *loop.passes.pop()]
    return [loop]


def _unrolls_unasked(loop: Loop, constants: Constants) -> bool:
    if not loop.is_counted or loop.copies:
        return False
    if len(loop.passes) == 1:
        return True
    # The compiler keeps a loop that has `chess_loop_range`, and then only an outer pipeline hides its ends.
    if loop.height > 1 or (loop.least_passes and not loop.flags & LoopFlag.OVERLAPS_INNER):
        return False
    ops = Counter(each.op for each in inside(loop.passes))
    # An emulated product of floats is some forty intrinsics until it is scheduled, and too large to copy.
    if ops[Op.MODE] and ops[Op.CONVERT]:
        return False
    return ops.total() - ops[Op.ADDRESS] <= constants.unrolled


def _stands_for_overlap(loop: Loop, constants: Constants) -> bool:
    """The vendor's compiler may keep a small inner loop, and hide its ends in the loop around it.

    That takes the same time as unrolling, but the loop around it is then no innermost one.
    """
    is_allowed = bool(loop.flags & LoopFlag.OVERLAPS_INNER)
    return is_allowed and len(loop.passes) > 1 and _unrolls_unasked(loop, constants)


def _rename(body: Body, copy: int, sites: dict[tuple[int, int], int]) -> None:
    """Each copy of an instruction is an instruction of the program in its own right."""
    for each in body:
        each.site = sites.setdefault((each.site, copy), -1 - len(sites))
        for inner in each.passes if isinstance(each, Loop) else ():
            _rename(inner, copy, sites)


class _Arranger:
    def __init__(self, length: Length) -> None:
        self.length = length
        self.lengths: dict[int, float] = {}
        self.instructions: list[Instruction] = []
        self.copies: dict[int, float] = {}
        self.steps: dict[int, dict[int, set[int]]] = {}

    def add(self, body: Body, interval: int, copies: float) -> None:
        for each in body:
            if isinstance(each, Loop):
                self._add_loop(each)
            elif each.op is not Op.ADDRESS:
                each.interval = 0 if each.op is Op.SCALAR else interval
                self.instructions.append(each)
                self.copies[each.site] = copies * (each.offset or 1) if each.op is Op.SCALAR else copies

    def _add_loop(self, loop: Loop) -> None:
        branches = _has_branches(loop)
        steps = self.steps.get(loop.site, {})
        loop.passes = [_with_pointers(body, steps, loop.height > 1) for body in loop.passes]
        overlap = 1 if branches else _overlap(loop)
        # Only an innermost loop has the hardware's counter. A pipelined outer one fills its delay slots.
        jumps = branches or not loop.flags & LoopFlag.HAS_COUNTER or (loop.height > 1 and overlap == 1)
        interval, copies = 0, min(overlap, 2)
        if loop.height == 1 and overlap > 1:
            if loop.site not in self.lengths:
                self.lengths[loop.site] = self.length(list(inside([loop.passes[len(loop.passes) // 2]])))
            if (length := self.lengths[loop.site]) > loop.fold_limit:
                overlap = copies = 1
            else:
                interval = least_interval(inside(loop.passes[-1:]))
                # Every stage but one is repeated before the loop and after it.
                copies = min(overlap, ceil_div(round(length), interval))
        self.instructions.append(Instruction(Op.LOOP, offset=overlap))
        for body in loop.passes:
            self.add(body, interval, copies)
            if jumps:
                self.instructions.append(Instruction(Op.BRANCH))
            self.instructions.append(Instruction(Op.PASS_END, offset=overlap))
        self.instructions.append(Instruction(Op.LOOP_END))


def _overlap(loop: Loop) -> int:
    """How many passes may be under way at once: never more than the compiler knows that there are."""
    known = len(loop.passes) if loop.is_counted else max(loop.least_passes, 1)
    if loop.height == 1:
        return known if loop.flags & LoopFlag.PIPELINED else min(known, 2)
    wanted = LoopFlag.PIPELINED | LoopFlag.OVERLAPS_INNER
    return min(known, 2) if loop.height == 2 and loop.flags & wanted == wanted else 1


def _has_branches(loop: Loop) -> bool:
    """Whether its passes take different paths. The first may, since the compiler peels it off."""
    paths = [
        frozenset([each.site for each in body if type(each) is Instruction and each.op in _ALWAYS_REPEATED])
        for body in loop.passes[1:]
    ]
    # What the last pass makes for the next one is unused, and was dropped.
    if len(paths) > 1 and paths[-1] < paths[-2]:
        lacking = paths[-2] - paths[-1]
        if all(each.op in (Op.LOAD, Op.MAC) for each in inside(loop.passes[-2:-1]) if each.site in lacking):
            paths.pop()
    return len(set(paths)) > 1


def _accesses(body: Body) -> list[Instruction]:
    return [each for each in _first_runs(body) if each.op in _ACCESSES and each.port >= 0]


def _note_steps(body: Body, steps: dict[int, dict[int, set[int]]]) -> None:
    """By the sites of a loop and of an access in it: how far the address moves from one pass to the next."""
    for loop in body:
        if isinstance(loop, Loop):
            reached = [{each.site: each.offset for each in _accesses(one)} for one in loop.passes]
            for earlier, later in pairwise(reached):
                for site in earlier.keys() & later.keys():
                    steps.setdefault(loop.site, {}).setdefault(site, set()).add(later[site] - earlier[site])
            for one in loop.passes if loop.height > 1 else ():
                _note_steps(one, steps)


def _first_runs(body: Body) -> Iterator[Instruction]:
    """Of the loops inside, only the first pass."""
    for each in body:
        if isinstance(each, Loop):
            yield from _first_runs(each.passes[0])
        else:
            yield each


def _with_pointers(body: Body, steps: dict[int, set[int]], is_outer: bool) -> Body:
    """An access steps its pointer for nothing, but a rewind is an instruction.

    An address that follows no pattern is computed in the scalar unit, and moved to a pointer. Accesses that
    move alike share it. A random circular iterator has paid for its steps already.
    """
    first: dict[int, int] = {}
    rewound = set()
    for access in _accesses(body):
        moves_on = max(steps.get(access.site, (1,))) > 0
        if is_outer or (first.setdefault(access.port, access.offset) != access.offset and not moves_on):
            rewound.add(access.port)
    updated: Body = [Instruction(Op.POINTER_STEP, site=_UPDATES + port) for port in sorted(rewound)]
    is_cyclic = any(type(each) is Instruction and each.op is Op.POINTER_STEP for each in body)
    if is_cyclic or all(len(each) == 1 for each in steps.values()):
        return updated + body
    addressing: list[Instruction] = []
    pointers: dict[tuple[int, frozenset[int]], Instruction] = {}
    for each in body:
        if isinstance(each, Instruction) and each.op is Op.ADDRESS:
            addressing.append(each)
            continue
        for access in _accesses([each]):
            if len(moves := steps.get(access.site, ())) > 1:
                key = access.port, frozenset(moves)
                if key not in pointers:
                    for arithmetic in addressing:
                        arithmetic.op = Op.SCALAR
                    pointers[key] = Instruction(
                        Op.POINTER_MOVE, tuple(addressing), site=access.site + 2 * _UPDATES
                    )
                    updated += [*addressing, pointers[key]]
                access.inputs += (pointers[key],)
                access.may_alias = access is each
            addressing = []
        updated.append(each)
    return updated

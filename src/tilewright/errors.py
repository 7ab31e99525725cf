"""The one exception that is the user's to mend. Any other exception is a bug of ours."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

_SHOWN_CHOICES = 20
"""Enough for all the commands."""


@dataclass(frozen=True)
class Problem:
    """One reason for a refusal: what is wrong, what to change, and the layer, file or line at fault."""

    what: str
    fix: str = ""
    where: str = ""

    def __str__(self) -> str:
        place = f"{self.where}: " if self.where else ""
        return f"{place}{self.what.rstrip('.')}. {self.fix}".rstrip()


class Refusal(Exception):
    """The input or the options cannot be accepted. `problems` lists every reason found."""

    def __init__(self, problems: str | Iterable[Problem], fix: str = "", where: str = "") -> None:
        found = [Problem(problems, fix, where)] if isinstance(problems, str) else problems
        self.problems = tuple(dict.fromkeys(found))
        super().__init__(self.problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        return "\n".join([f"{len(self.problems)} problems:", *(f"- {problem}" for problem in self.problems)])


class Problems:
    """Collects problems, so that one refusal can list them all."""

    def __init__(self) -> None:
        self.found: list[Problem] = []

    def add(self, what: str, fix: str = "", where: str = "") -> None:
        self.found.append(Problem(what, fix, where))

    @contextmanager
    def collect(self, where: str = "") -> Iterator[None]:
        """Keep a refusal raised inside the block and go on; `where` locates problems that have no place."""
        try:
            yield
        except Refusal as refusal:
            self.found += [replace(problem, where=problem.where or where) for problem in refusal.problems]

    def refuse_if_any(self) -> None:
        if self.found:
            raise Refusal(self.found)


def near_miss(word: str, choices: Iterable[str]) -> str:
    """A question that offers the closest of `choices`, or nothing if none is close."""
    by_folded = {choice.casefold(): choice for choice in choices if choice != word}
    close = difflib.get_close_matches(word.casefold(), list(by_folded), n=1)
    return f"Did you mean {by_folded[close[0]]!r}?" if close else ""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A fix for a name that is not among `choices`: the near miss if there is one, or else the list."""
    names = list(choices)
    return near_miss(word, names) or (f"Choose from: {listed(names, _SHOWN_CHOICES)}." if names else "")


def listed(names: Iterable[str], most: int) -> str:
    """The first few distinct names, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most} more" if len(distinct) > most else "")

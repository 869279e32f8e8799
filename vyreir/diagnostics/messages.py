"""What a message is, and the phrases that many messages share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "remark", "note"]


class Location(NamedTuple):
    """A place in a file. Lines and columns count from 1; line 0 means the whole file."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class Diagnostic(NamedTuple):
    """One message: `message` names the fault, `notes` add context and `help` gives advice."""

    severity: Severity
    message: str
    location: Location | None = None
    help: str | None = None
    notes: tuple[Diagnostic, ...] = ()
    kernel: str | None = None
    """The kernel that an error refuses."""

    def __str__(self) -> str:
        where = f"{self.location}: " if self.location else ""
        lines = [f"{where}{self.severity}: {self.message}", *map(str, self.notes)]
        return "\n".join([*lines, f"help: {self.help}"] if self.help else lines)


Reporter = Callable[[Diagnostic], None]
"""Receives the messages that do not stop the work."""


class VyreError(Exception):
    """Bad input or a failed check. `diagnostics` holds at least one error."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    @classmethod
    def at(cls, location: Location | None, message: str, help: str | None = None) -> VyreError:
        return cls(Diagnostic("error", message, location, help))

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """
    >>> did_you_mean("bank-pda", ["cse", "bank-pad"])
    "did you mean 'bank-pad'?"
    """
    from difflib import get_close_matches

    close = get_close_matches(word[:200], list(choices), n=1, cutoff=cutoff)
    return f"did you mean '{close[0]}'?" if close else None


def one_of(choices: Iterable[str]) -> str:
    """
    >>> one_of(["x", "y", "z"])
    'x, y or z'
    """
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def all_of(items: Iterable[str], most: int | None = None) -> str:
    """
    >>> all_of("xyz"), all_of("wxyz", most=2)
    ('x, y and z', 'w, x and 2 more')
    """
    named = list(items)
    if most is not None and len(named) > most:
        named[most:] = [f"{len(named) - most} more"]
    *others, last = named
    return f"{', '.join(others)} and {last}" if others else last


def spelled_dims(sizes: Iterable[int]) -> str:
    """As `--grid` and `--block` take them."""
    return ",".join(map(str, sizes))


def plural(count: int, noun: str) -> str:
    """
    >>> plural(1, "op"), plural(2, "access")
    ('1 op', '2 accesses')
    """
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count} {noun}{ending}"

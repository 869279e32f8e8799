"""Users' text as identifiers and comments that can mean nothing else."""

from __future__ import annotations

import re
from collections.abc import Callable

HELPER_PREFIX = "vyre_"
_LONGEST_NAME = 96
_LONGEST_COMMENT = 200
_NOT_ALPHANUMERIC = re.compile("[^A-Za-z0-9]+")


class Names:
    """
    Hands out the distinct identifiers of one scope.

    >>> names = Names(lambda word: word == "int")
    >>> [names.claim(text) for text in ("row", "row", "int", "2d tile", "__x", "vyre_div")]
    ['row', 'row_2', 'int_', 'v2d_tile', 'x', 'my_vyre_div']
    """

    def __init__(self, is_reserved: Callable[[str], bool]) -> None:
        self._is_reserved = is_reserved
        self._taken: set[str] = set()
        self._last_number: dict[str, int] = {}

    def exclude(self, *names: str) -> None:
        """Keep names of an outer scope visible."""
        self._taken.update(names)

    def claim(self, wanted: str) -> str:
        name = _NOT_ALPHANUMERIC.sub("_", wanted[:_LONGEST_NAME]).lstrip("_") or "unnamed"
        if name[0].isdigit():
            name = f"v{name}"
        if name.startswith(HELPER_PREFIX):
            name = f"my_{name}"
        if self._is_reserved(name):
            name = f"{name}_" if not self._is_reserved(f"{name}_") else f"my_{name}"
        if name in self._taken:
            return self.numbered(f"{name.rstrip('_')}_", first=2)
        self._taken.add(name)
        return name

    def numbered(self, stem: str, first: int = 0) -> str:
        number = self._last_number.get(stem, first)
        while f"{stem}{number}" in self._taken:
            number += 1
        self._last_number[stem] = number
        self._taken.add(f"{stem}{number}")
        return f"{stem}{number}"


def comment_text(text: str) -> str:
    r"""
    Text that cannot end a line comment, nor continue it by a backslash or a trigraph.

    >>> comment_text("bad\nindex \\")
    'bad index'
    """
    return " ".join(re.sub(r"[^ -~]|[\\?]", " ", text[:_LONGEST_COMMENT]).split())


def renaming_note(kernel_name: str, symbol: str) -> list[str]:
    """A line of comment with the kernel's own name, if its function could not have it."""
    return [] if symbol == kernel_name else [f"The kernel '{comment_text(kernel_name)}'."]

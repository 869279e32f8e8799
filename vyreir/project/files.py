"""Which files are a project's own: not hidden, not ignored by git, and not excluded."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vyreir.diagnostics import Source, VyreError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Rules(NamedTuple):
    lines: tuple[str, ...]
    """As in `.gitignore`."""
    folder: str
    """Where that file would stand, as an absolute path."""


@cache
def compiled(lines: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    # `re` warns of a `[[` in a pattern, which is the user's.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return GitIgnoreSpec.from_lines(lines)


def pattern(text: str) -> str:
    """One that a user wrote for `exclude`, where `./a` is meant as git's `/a`."""
    # Git takes a backslash for an escape, so a path of Windows would quietly match nothing.
    if not _is_pattern(text) or re.search(r"\\\w", text):
        advice = "write it as a line of .gitignore, such as 'third_party/**'"
        raise VyreError.at(None, f"'{text}' is no pattern", advice)
    return re.sub(r"^(!?)\./", r"\1/", text)


def _is_pattern(text: str) -> bool:
    with suppress(ValueError, re.error):
        return compiled((text,)) is not None
    return False


def is_matched(path: str, rules: Sequence[Rules], is_folder: bool = False) -> bool:
    """The last that say anything decide, so `!` takes a file back."""
    whole = os.path.abspath(path)
    for lines, folder in reversed(rules):
        if whole.startswith(prefix := os.path.join(folder, "")):
            inside = whole.removeprefix(prefix) + "/" * is_folder
            if (verdict := compiled(lines).check_file(inside).include) is not None:
                return verdict
    return False


def walk(root: str, unreadable: Callable[[OSError], None] | None = None) -> Iterator[str]:
    """The files under a folder, which is itself searched even if git ignores it."""
    start = Path(os.path.abspath(root))
    chain = [start, *start.parents]
    top = next((number for number, each in enumerate(chain) if (each / ".git").exists()), 0)
    outer = _rules_in(chain[top], ".git/info/exclude")
    outer += (each for folder in chain[top:0:-1] for each in _rules_in(folder, ".gitignore"))
    inherited = {root: [] if is_matched(root, outer, is_folder=True) else outer}
    for folder, inner, names in os.walk(root, onerror=unreadable):
        rules = inherited.pop(folder) + _rules_in(folder, ".gitignore")
        kept = list(_kept(folder, inner, rules, is_folder=True))
        inherited |= dict.fromkeys(kept, rules)
        inner[:] = map(os.path.basename, kept)
        yield from _kept(folder, names, rules, is_folder=False)


def _kept(
    folder: str, names: Iterable[str], rules: Sequence[Rules], is_folder: bool
) -> Iterator[str]:
    paths = (os.path.join(folder, name) for name in sorted(names) if not name.startswith("."))
    return (path for path in paths if not is_matched(path, rules, is_folder))


def _rules_in(folder: str | Path, name: str) -> list[Rules]:
    """As git does, it passes over a line that is no pattern."""
    with suppress(VyreError):
        if os.path.isfile(path := os.path.join(folder, name)):
            lines = filter(_is_pattern, Source.read(path).text.split("\n"))
            return [Rules(tuple(lines), os.path.abspath(folder))]
    return []

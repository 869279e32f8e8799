"""A TOML file whose keys can be located, which `tomllib` alone does not do."""

from __future__ import annotations

import re
import tomllib
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, NoReturn

from vyreir.diagnostics import Location, Source, VyreError

_MARK = "_is_here"
# Each try parses the file again.
_MOST_TRIED_BYTES = 1 << 22


class Value(NamedTuple):
    source: Source
    path: tuple[str | int, ...]
    data: Any

    @classmethod
    def parse(cls, source: Source) -> Value:
        try:
            return cls(source, (), tomllib.loads(source.text))
        except (ValueError, RecursionError) as error:
            fault = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            fault, _, place = fault.partition(" (at ")
            numbers = [int(each) for each in re.findall(r"\d+", place)]
            at = Location(source.name, *numbers) if numbers else source.locate(len(source.text))
            raise VyreError.at(at, f"this is not TOML: {fault[:1].lower()}{fault[1:]}") from None

    @property
    def key(self) -> str:
        return next((each for each in reversed(self.path) if isinstance(each, str)), "")

    @property
    def location(self) -> Location:
        """Of its key, or of itself if it is a string in a list."""
        text, path = self.source.text, self.path
        while path and isinstance(path[-1], int):
            path = path[:-1]
        offset = _key_offset(text, path, self.key)
        if isinstance(self.data, str) and path != self.path:
            offset = max(offset, text.find(self.data, offset + len(self.key)))
        return self.source.locate(offset)

    def fail(self, message: str, advice: str | None = None) -> NoReturn:
        raise VyreError.at(self.location, message, advice)

    def of(self, wanted: type | tuple[type, ...], words: str) -> Any:
        if type(self.data) not in (wanted if isinstance(wanted, tuple) else (wanted,)):
            self.fail(f"expected {words} for '{self.key}', found {self.data!r:.60}")
        return self.data

    def table(self) -> dict[str, Value]:
        return {key: self._inner(key) for key in self.of(dict, "a table")}

    def items(self) -> list[Value]:
        """One value alone is a list of one."""
        is_list = isinstance(self.data, list)
        return [self._inner(index) for index in range(len(self.data))] if is_list else [self]

    def _inner(self, step: str | int) -> Value:
        return Value(self.source, (*self.path, step), self.data[step])


@lru_cache(16)
def _key_offset(text: str, path: tuple[str | int, ...], key: str) -> int:
    """It is the one spelling of that word whose renaming renames the key at `path`."""
    for found in islice(
        re.finditer(re.escape(key), text), _MOST_TRIED_BYTES // (len(text) + 1) + 1
    ):
        with suppress(ValueError, LookupError):
            data: Any = tomllib.loads(text[: found.end()] + _MARK + text[found.end() :])
            for step in (*path[:-1], key + _MARK):
                data = data[step]
            return found.start()
    return 0

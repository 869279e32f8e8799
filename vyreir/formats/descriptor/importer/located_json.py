"""JSON whose objects know where they stand, so that every complaint about one has a position."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from typing import Any, NoReturn

from vyreir.diagnostics import Location, Source, VyreError, did_you_mean, one_of
from vyreir.diagnostics.limits import MAX_NESTING, TOO_DEEP

U32_MAX = 2**32 - 1

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_UP_TO_BRACE = re.compile(rf'(?:[^"{{}}]++|{_STRING})*+([{{}}]|"|\Z)', re.DOTALL)
# A body is one object deeper than its parent, and an op's kind adds a few of its own.
_DEEPEST = MAX_NESTING + 8
_LONG_INTEGER = re.compile("[0-9]{60}")


class JsonObject(dict[str, Any]):
    """A missing key, or a value that is not what its accessor wants, is refused at the brace."""

    __slots__ = ("offset", "source")
    offset: int
    source: Source

    @property
    def location(self) -> Location:
        return self.source.locate(self.offset)

    def error(self, message: str, help: str | None = None) -> VyreError:
        return VyreError.at(self.location, message, help)

    def __missing__(self, key: str) -> NoReturn:
        from difflib import get_close_matches

        near = get_close_matches(key, list(self), n=1)
        advice = f"should '{key}' stand in place of '{near[0]}'?" if near else None
        raise self.error(f"this object lacks the key '{key}'", advice)

    def wrong(self, key: str, wanted: str, found: object) -> VyreError:
        return self.error(f"'{key}' must be {wanted}, found {shown(found)}")

    def object(self, key: str) -> JsonObject:
        if not isinstance(value := self[key], JsonObject):
            raise self.wrong(key, "an object", value)
        return value

    def objects(self, key: str) -> list[JsonObject]:
        if not isinstance(values := self[key], list):
            raise self.wrong(key, "a list of objects", values)
        for value in values:
            if not isinstance(value, JsonObject):
                raise self.wrong(key, "a list of objects", value)
        return values

    def text(self, key: str) -> str:
        if not isinstance(value := self[key], str):
            raise self.wrong(key, "a string", value)
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise self.error(f"'{key}' is not valid Unicode")
        return value

    def choice(self, key: str, choices: Collection[str]) -> str:
        if (value := self.text(key)) not in choices:
            message = f"unknown {key.replace('_', ' ')} '{value}'"
            raise self.error(message, did_you_mean(value, choices) or f"use {one_of(choices)}")
        return value

    def integer(self, key: str, least: int = 0, most: int = U32_MAX) -> int:
        value = self[key]
        if type(value) is not int or not least <= value <= most:
            raise self.wrong(key, f"an integer from {least} to {most}", value)
        return value

    def optional_integer(self, key: str) -> int | None:
        return None if self[key] is None else self.integer(key)

    def integers(self, key: str) -> list[int]:
        if not isinstance(values := self[key], list):
            raise self.wrong(key, "a list of integers", values)
        for value in values:
            if type(value) is not int:
                raise self.wrong(key, "a list of integers", value)
            if not 0 <= value <= U32_MAX:
                raise self.wrong(key, f"a list of integers from 0 to {U32_MAX}", value)
        return values


def shown(value: object) -> str:
    if isinstance(value, (dict, list)):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value)
    return text if len(text) <= 40 else f"{text[:37]}..."


def load(source: Source) -> JsonObject:
    """The object that the text holds."""
    # The decoder finishes objects in the order of their closing braces.
    offsets = iter(_opening_braces(source))

    def finish(pairs: list[tuple[str, Any]]) -> JsonObject:
        made = JsonObject(pairs)
        made.source, made.offset = source, next(offsets)
        if len(made) < len(pairs):
            seen: dict[str, int] = {}
            twice = next(k for n, (k, _) in enumerate(pairs) if seen.setdefault(k, n) != n)
            raise made.error(f"this object has the key '{twice}' twice")
        return made

    start = source.locate(len(source.text) - len(source.text.lstrip()))
    parse_int = _integer if _LONG_INTEGER.search(source.text) else None
    try:
        root = json.loads(source.text, object_pairs_hook=finish, parse_int=parse_int)
    except json.JSONDecodeError as error:
        raise _syntax_error(source, error) from None
    except RecursionError:
        raise VyreError.at(start, TOO_DEEP) from None
    if not isinstance(root, JsonObject):
        raise VyreError.at(start, f"a descriptor must be an object, found {shown(root)}")
    return root


def _integer(digits: str) -> int | float:
    """Python refuses a very long integer with an error that has no position."""
    return float(digits) if _LONG_INTEGER.search(digits) else int(digits)


def _opening_braces(source: Source) -> list[int]:
    """In the order that they close, as far as the text is well formed."""
    closed, still_open = [], []
    for match in _UP_TO_BRACE.finditer(source.text):
        if (brace := match[1]) == "{":
            still_open.append(match.start(1))
            if len(still_open) > _DEEPEST:
                raise VyreError.at(source.locate(match.start(1)), TOO_DEEP)
        elif brace == "}" and still_open:
            closed.append(still_open.pop())
        else:
            break
    return closed


def _syntax_error(source: Source, error: json.JSONDecodeError) -> VyreError:
    before, after = source.text[: error.pos].rstrip(), source.text[error.pos :]
    message = error.msg.removesuffix(" at").removesuffix(" starting")
    message = message[0].lower() + message[1:].replace("xpecting", "xpected")
    advice = None
    if not after.strip():
        message = "the text ends too early"
    elif "trailing comma" in message or (before.endswith(",") and after[0] in "]}"):
        message = "a comma with nothing after it"
    elif after.startswith(("//", "/*", "#")):
        advice = "JSON has no comments"
    return VyreError.at(source.locate(error.pos), f"invalid JSON: {message}", advice)

"""A file may be its own output, if the new text keeps all that the file held."""

from __future__ import annotations

import re
from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp

from vyreir import formats
from vyreir.cli.destinations import Destination, WouldOverwrite, describe
from vyreir.diagnostics import Source
from vyreir.diagnostics.source import SPLIT_LINE
from vyreir.dialect.navigation import kernels

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|(//)")
_LOCATION_MARKS = re.compile(rf"{_STRING}|(?P<start>(?<![\w$.%@#^-])loc\s*+\()|[()]")
_ALIAS_OR_UNKNOWN = re.compile(r"#[\w$.]+|unknown")


class InPlace:
    """Each check raises WouldOverwrite if printing would lose something."""

    def __init__(self, source: Source, path: str, output: Destination) -> None:
        self.source, self._victim, self._output = source, describe(path), output
        self.has_locations = False
        """Then they must be printed, with or without `--print-debuginfo`."""

    def check_format(self, read_as: str | None, written_as: str, generic: bool = False) -> None:
        format = read_as or formats.format_of(self.source)
        if format != "vyre" or written_as != "vyre":
            advice = (
                "give vyre-opt --keep-format to change only its layouts, or write to another file"
            )
            raise self._output.refusal(self._victim, None if format == "vyre" else advice)
        named = formats.format_by_suffix(self.source.name)
        if named not in (None, "vyre") and not generic:
            raise self._losing("its generic form", "add --print-op-generic")

    def check_text(self, wanted: list[str] | None, split: bool = False) -> None:
        from vyreir.syntax.parser import parse

        for part in self.source.split(SPLIT_LINE) if split else [self.source]:
            for found in _STRING_OR_COMMENT.finditer(part.text):
                if found[1]:
                    raise self._losing(f"its comments, from line {part.locate(found.start()).line}")
            locations = dict(_locations(part.text))
            self.has_locations |= bool(locations)
            if locations or wanted:
                self._check_module(parse(part), part, wanted, locations)

    def _check_module(
        self, module: ModuleOp, part: Source, wanted: list[str] | None, locations: dict[str, int]
    ) -> None:
        from vyreir.syntax.printer import print_module

        names = [each.sym_name.data for each in kernels(module)]
        others = [name for name in names if name not in (wanted or names)]
        if 0 < len(others) < len(names):
            raise self._losing(f"the kernel '{others[0]}'", "leave --kernel out")
        printed = dict(_locations(print_module(module, generic=True, debuginfo=True)))
        for location, offset in locations.items():
            if location not in printed:
                raise self._losing(f"the location on line {part.locate(offset).line}")

    def check_descriptor(self, old: Source, new: Source) -> None:
        from vyreir.formats.descriptor.losses import first_loss

        if new.text != old.text and (lost := first_loss(old, new)):
            raise self._losing(lost)

    def check_kernels(self, before: int, module: ModuleOp) -> None:
        """A user's own pass may erase a kernel."""
        if len(kernels(module)) < before:
            raise self._losing("a kernel that a pass removed")

    def _losing(self, what: str, advice: str | None = None) -> WouldOverwrite:
        advice = advice and f"{advice}, or write to another file"
        return self._output.refusal(f"{self._victim}, and lose {what}", advice)


def _locations(text: str) -> Iterator[tuple[str, int]]:
    """What each `loc(...)` holds, without spaces, and its offset. An alias counts where defined."""
    start = depth = 0
    for mark in _LOCATION_MARKS.finditer(text):
        if depth == 0:
            if mark["start"]:
                start, depth = mark.end(), 1
            continue
        depth += (mark[0] == "(") - (mark[0] == ")")
        if depth == 0:
            inside = "".join(text[start : mark.start()].split())
            if not _ALIAS_OR_UNKNOWN.fullmatch(inside):
                yield inside, start

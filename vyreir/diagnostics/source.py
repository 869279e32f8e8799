"""Input text, decoded the way editors save it."""

from __future__ import annotations

import json
import os
import re
import sys
from bisect import bisect_right
from collections import defaultdict, deque
from functools import cached_property

from vyreir.diagnostics.limits import MAX_INPUT_BYTES, TOO_LARGE
from vyreir.diagnostics.messages import Location, VyreError

STDIN_NAME = "<stdin>"
SPLIT_MARKER = "// -----"
SPLIT_LINE = re.compile(rf"(?m)^[ \t]*{SPLIT_MARKER}[ \t]*$")
_OF_MACHINE_CODE = (
    "give its source, or its PTX, from 'nvcc -ptx -lineinfo' or 'cuobjdump -xptx all'"
)
_ADVICE_BY_MAGIC = {
    b"\x7fELF": _OF_MACHINE_CODE,
    b"\x50\xed\x55\xba": _OF_MACHINE_CODE,
    b"ML\xefR": "it is MLIR bytecode, which 'mlir-opt' without --emit-bytecode prints as text",
}


class Source:
    """
    The text of one input, with no byte order mark and with every line ending as a newline.

    Bytes that are not UTF-8 stay as surrogates, so a comment may be in any encoding.
    `data` keeps the file as it was, for tools that must patch it.
    """

    def __init__(self, name: str, content: str | bytes, first_line: int = 1) -> None:
        if len(content) > MAX_INPUT_BYTES:
            raise VyreError.at(Location(name), TOO_LARGE)
        self.name = name
        self.first_line = first_line
        self.data = content if isinstance(content, bytes) else _encode(name, content)
        self.encoding = json.detect_encoding(self.data)
        self.text = re.sub(r"\r\n?", "\n", self._decode().lstrip("\ufeff"))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Source:
        """Read a file, or standard input for `-`."""
        name = os.fspath(path)
        try:
            if name == "-":
                if sys.stdin is None:
                    raise OSError("standard input is closed")
                return cls(STDIN_NAME, sys.stdin.buffer.read(MAX_INPUT_BYTES + 1))
            with open(name, "rb") as file:
                return cls(name, file.read(MAX_INPUT_BYTES + 1))
        except (OSError, ValueError) as error:
            reason = (getattr(error, "strerror", None) or str(error)).lower()
            raise VyreError.at(Location(name), f"cannot read the file: {reason}") from None

    def split(self, marker: re.Pattern[str]) -> list[Source]:
        """The parts between markers, each of which keeps its line numbers."""
        parts, line = [], self.first_line
        for text in marker.split(self.text):
            parts.append(Source(self.name, text, line))
            line += text.count("\n")
        return parts

    @property
    def exact_encoding(self) -> str:
        """One that keeps the byte order mark as a character, and so writes the same bytes back."""
        exact = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
        return next((e for e in exact if self.data.startswith("\ufeff".encode(e))), self.encoding)

    def encode_alike(self, text: str) -> bytes:
        """In this file's encoding. A line that it has keeps its ending; others get the first."""
        old = self.data.decode(self.exact_encoding, "surrogateescape")
        mark = "\ufeff" if old.startswith("\ufeff") else ""
        pieces = re.split(r"(\r\n?|\n)", old.removeprefix(mark))
        endings = defaultdict[str, deque[str]](deque)
        for line, ending in zip(pieces[::2], pieces[1::2], strict=False):
            endings[line].append(ending)
        first, (*lines, last) = [*pieces, "\n"][1], text.split("\n")
        ended = (line + (endings[line].popleft() if endings.get(line) else first) for line in lines)
        return "".join([mark, *ended, last]).encode(self.exact_encoding, "surrogateescape")

    def _decode(self) -> str:
        try:
            text = self.data.decode(self.encoding, "surrogateescape")
        except UnicodeError:
            message = f"the file is not valid {self.encoding.upper()}"
            raise VyreError.at(Location(self.name, 1, 1), message, "save it as UTF-8") from None
        # NVRTC's PTX is a C string, and is often saved with its end.
        if "\0" in text.removesuffix("\0")[:4096]:
            advice = _ADVICE_BY_MAGIC.get(self.data[:4])
            raise VyreError.at(Location(self.name, 1, 1), "this is a binary file, not text", advice)
        return text

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def locate(self, offset: int) -> Location:
        starts = self._line_starts
        line = bisect_right(starts, offset)
        return Location(self.name, line + self.first_line - 1, offset - starts[line - 1] + 1)

    def offset(self, location: Location) -> int:
        """Undoes `locate`."""
        return self._line_starts[location.line - self.first_line] + location.column - 1

    def line(self, number: int) -> str | None:
        """The text of a line, or None if the file has no such line."""
        if not 0 <= number - self.first_line < len(self._line_starts):
            return None
        start = self._line_starts[number - self.first_line]
        end = self.text.find("\n", start)
        return self.text[start:] if end < 0 else self.text[start:end]


def _encode(name: str, text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeError:
        raise VyreError.at(Location(name, 1, 1), "the text is not valid Unicode") from None

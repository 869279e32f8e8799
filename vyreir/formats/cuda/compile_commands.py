"""What a `compile_commands.json` says of a file: its include folders, macros and dialect."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property
from glob import escape, glob
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

from vyreir.diagnostics import Location, Source, VyreError
from vyreir.diagnostics.limits import TOO_DEEP
from vyreir.formats.options import ReadOptions

NAME = "compile_commands.json"
_USUAL_PLACES = ("", "build", "build/*", "build?*", "cmake-build-*", "out", "out/build/*")
# clang's spellings, and nvcc's long ones.
_FLAGS = {
    "folder": "-I -isystem -iquote -idirafter --include-path --system-include --include-directory",
    "define": "-D --define-macro",
    "undefine": "-U --undefine-macro",
    "other": "-include-pch",
    "include": "-include --include --pre-include -imacros",
    "standard": "-std --std",
    "file": "@ -optf --options-file",
    "passed": "-Xcompiler --compiler-options",
}
_MEANINGS = {flag: meaning for meaning, flags in _FLAGS.items() for flag in flags.split()}
_FLAG = re.compile(f"({'|'.join(sorted(_MEANINGS, key=len, reverse=True))})=?(.*)", re.DOTALL)
# No other flag is handed to nvcc, since some name programs to run or files to write.
_SWITCH = re.compile(
    r"--?(use_fast_math|restrict|extra-device-vectorization|maxrregcount=\d+"
    r"|(ftz|fmad|prec-div|prec-sqrt|rdc|relocatable-device-code)=(true|false))"
)
_FOR_A_GPU = re.compile(r"\.(cu|hip)$|\b(nvcc|hipcc)\b|-x\W*(cu|cuda|hip)\b")
_NVCC_HAS = ("cuda_runtime.h", "stdio.h")
_NVCC_ITEM = re.compile(r'(?:\\.|"[^"]*"|[^,])+')
# A toolkit's, the system's or torch's own headers need a standard library, which is never read.
_STOOD_IN_FOR = (
    *("cuda_runtime.h", "hip/hip_runtime.h", "cub/cub.cuh", "thrust/version.h", "cuda/atomic"),
    *("stdio.h", "Python.h", "pybind11/pybind11.h", "torch/extension.h", "torch/all.h"),
)


class _Entry(NamedTuple):
    file: str
    folder: str
    command: str | list[str]


def usual_place(folder: str) -> str | None:
    found = (sorted(glob(os.path.join(escape(folder), each, NAME))) for each in _USUAL_PLACES)
    return next((path for paths in found for path in paths if os.path.isfile(path)), None)


def shared_folders(first: str, second: str) -> int:
    pairs = zip(PurePath(first).parts, PurePath(second).parts, strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


class Database:
    def __init__(self, path: str) -> None:
        self.path = os.path.join(path, NAME) if os.path.isdir(path) else path

    @cached_property
    def entries(self) -> dict[str, _Entry]:
        """The first for each CUDA or HIP file, by its real path."""
        source = Source.read(self.path)
        try:
            listed = json.loads(source.text, parse_int=float)
        except json.JSONDecodeError as error:
            message = f"this is not JSON: {re.sub('( starting)? at$', '', error.msg.lower())}"
            raise VyreError.at(source.locate(error.pos), message) from None
        except RecursionError:
            raise self._fault(TOO_DEEP) from None
        if not isinstance(listed, list):
            raise self._fault("a compilation database must be a list of commands")
        entries = [self._entry(each, number) for number, each in enumerate(listed, 1)]
        own = (e for e in reversed(entries) if _FOR_A_GPU.search(f"{e.command} {e.file}"))
        return {os.path.realpath(each.file): each for each in own}

    def _entry(self, entry: Any, number: int) -> _Entry:
        match entry:
            case {"file": str(file), "directory": str(folder)}:
                command = entry.get("arguments") or entry.get("command")
                words = command if isinstance(command, list) else [command]
                if all(isinstance(w, str) and _is_text(w) for w in (file, folder, *words)):
                    folder = os.path.join(os.path.dirname(self.path), folder)
                    return _Entry(os.path.join(folder, file), folder, command)
        needs = "'directory', 'file', and 'command' or 'arguments', as text"
        raise self._fault(f"entry {number} must have {needs}")

    def _fault(self, message: str) -> VyreError:
        return VyreError.at(Location(self.path, 1, 1), message)

    def applied(self, file: str, options: ReadOptions) -> tuple[ReadOptions, str | None]:
        """
        With the flags of a file's entry behind the user's, and the file that the entry is for. As
        in clangd, a file with no entry, such as a header, borrows that of its nearest neighbour.
        """
        real = os.path.realpath(file)
        if not self.entries:
            return options, None
        if real not in self.entries:
            real = max(sorted(self.entries), key=lambda e: shared_folders(e, real))
        entry, folders, macros = self.entries[real], list(options.include_dirs), {}
        first, libraries, switches = list[str](), list[str](), list[str]()
        for meaning, value in self._flags(entry.command, entry, ()):
            path = os.path.normpath(os.path.join(entry.folder, value))
            if meaning == "folder":
                is_foreign = any(os.path.isfile(os.path.join(path, e)) for e in _STOOD_IN_FOR)
                (libraries if is_foreign else folders).append(path)
            elif meaning == "switch":
                switches.append(value)
            elif meaning == "define":
                macros[_macro(value)] = value
            elif meaning == "undefine":
                macros.pop(value, None)
            elif meaning == "include":
                first.append(value)
            elif meaning == "standard":
                options = options._replace(standard=20 if "++2" in value else options.standard)
        macros |= {_macro(each): each for each in options.defines}
        places = ([os.path.join(at, name) for at in (entry.folder, *folders)] for name in first)
        found = [next(filter(os.path.isfile, paths), paths[0]) for paths in places]
        defines = list(macros.values())
        # Another toolkit's headers, or the system's, would stand in front of nvcc's own.
        own = (
            e for e in libraries if not any(os.path.isfile(os.path.join(e, n)) for n in _NVCC_HAS)
        )
        options = options._replace(library_dirs=list(own), switches=switches)
        return options._replace(include_dirs=folders, defines=defines, pre_includes=found), real

    def _flags(
        self, command: str | list[str], entry: _Entry, within: Sequence[str]
    ) -> Iterator[tuple[str, str]]:
        """`within` are the files of options that hold the command."""
        words = iter(self._words(command, entry))
        is_nvcc = bool(re.search(r"\bnvcc(?:\.exe)?(?![\w/\\.-])", str(entry.command)))
        for word in words:
            if _SWITCH.fullmatch(word):
                yield "switch", word
            elif flag := _FLAG.fullmatch(word):
                meaning, given = _MEANINGS[flag[1]], flag[2] or next(words, "")
                values = _NVCC_ITEM.findall(given) if is_nvcc else [given]
                values = [each.replace("\\,", ",") for each in values if each]
                if meaning == "passed":
                    yield from self._flags(" ".join(values), entry, within)
                elif meaning == "file":
                    for path in (os.path.realpath(os.path.join(entry.folder, v)) for v in values):
                        # A cleaned build has lost these, and its headers are then searched for.
                        if path not in within and os.path.isfile(path):
                            text = Source.read(path).text.replace("\0", " ")
                            yield from self._flags(text, entry, [*within, path])
                else:
                    yield from ((meaning, each) for each in values)

    def _words(self, command: str | list[str], entry: _Entry) -> list[str]:
        if isinstance(command, list):
            return command
        try:
            # A backslash parts folders there, unless it escapes a quote.
            return shlex.split(re.sub(r'\\(?!")', "/", command) if os.name == "nt" else command)
        except ValueError as error:
            message = f"cannot read the command for '{entry.file}': {str(error).lower()}"
            raise self._fault(message) from None


def _is_text(word: str) -> bool:
    return not re.search("[\0\ud800-\udfff]", word)


def _macro(definition: str) -> str:
    return re.split("[=(]", definition)[0]

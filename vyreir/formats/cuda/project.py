"""
Finds a file's headers for the audit: by the project's compile commands, and then in its repository.

This goes by the text of each `#include`, in every branch of every `#if`, and so needs no parse.
"""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vyreir.diagnostics import Diagnostic, Location, Source, VyreError, one_of
from vyreir.diagnostics.limits import MAX_INPUT_BYTES
from vyreir.diagnostics.paths import shown_path
from vyreir.dialect.collecting import grouped
from vyreir.formats.cuda.compile_commands import Database, shared_folders, usual_place
from vyreir.formats.options import ReadOptions

MOST_FOLDERS = 50_000
_ROOT_SIGNS = ((".git", ".hg", ".jj"), ("vyre.toml", "LICENSE", "LICENSE.txt", "LICENSE.md"))
_INSTALLED = ("node_modules", "site-packages", "dist-packages")
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")
_CHOOSE = "choose with -I DIR, or with a compile_commands.json"
_INCLUDE = re.compile(rb'#[ \t]*include(?:[ \t]*(?:"([^"\n\0]+)"|<([^>\n\0]+)>))?')
_DEFINITION = re.compile(rb"(?m)^[^#\n]*\b__global__\b[^;{}#]{1,2000}\{")
_KERNEL_SIGN = re.compile(rb"__global__|\(\s*global\s*\)|\b_*global_*\s*##|##\s*_*global_*\b")


class Choice(NamedTuple):
    """A header that was found by searching."""

    name: str
    path: str
    rivals: list[str]
    """The other files of that name that hold something else, nearest first."""
    is_tied: bool

    def remark(self, file: str) -> Diagnostic:
        message = f"taking '{self.name}' from {shown_path(self.path, file)}"
        if not self.rivals:
            return Diagnostic("note", message, Location(file))
        message += f", and not from {one_of([shown_path(e, file) for e in self.rivals[:3]])}"
        return Diagnostic("warning" if self.is_tied else "note", message, Location(file), _CHOOSE)

    def no_patch(self, file: str) -> Diagnostic:
        message = f"no patch: the repository has several files that '{self.name}' may be"
        return Diagnostic("note", message, Location(file), _CHOOSE)


class Build(NamedTuple):
    options: ReadOptions
    choices: Sequence[Choice] = ()
    notes: Sequence[Diagnostic] = ()
    may_hold_a_kernel: bool = True


class _Text(NamedTuple):
    includes: list[tuple[str, bool]]
    """Each name, and whether it is in quotes."""
    may_hold_a_kernel: bool


def repository_of(path: str, named: Sequence[str] = ()) -> str:
    """With no sign of a root, the outermost of the working folder and `named` that holds it."""
    above = list(map(str, Path(os.path.abspath(path)).parents))
    for signs in _ROOT_SIGNS:
        for folder in above:
            if any(os.path.exists(os.path.join(folder, sign)) for sign in signs):
                return folder
    known = {os.path.abspath(each) for each in (".", *named)}
    return next((each for each in reversed(above[:-1]) if each in known), above[0])


class Project:
    """It remembers what it has read, so it serves one run."""

    def __init__(self, named: Sequence[str] = (), compile_commands: str | None = None) -> None:
        self._named, self._compile_commands = named, compile_commands
        self._databases, self._text, self.files = cache(Database), cache(_text), cache(_files)
        self._usual_place = cache(usual_place)

    def __reduce__(self) -> tuple[object, ...]:
        return Project, (self._named, self._compile_commands)

    def root(self, path: str) -> str:
        return repository_of(path, self._named)

    def top(self, path: str) -> str:
        """Its root, or a folder above that which the user named."""
        named = (
            e for e in map(os.path.abspath, self._named) if Path(self.root(path)).is_relative_to(e)
        )
        return min([self.root(path), *named], key=len)

    def build(self, source: Source, options: ReadOptions) -> Build:
        from vyreir.formats.cuda.reader import require_libclang

        require_libclang(source)
        root, notes = self.root(source.name), []
        if database := self.database(source.name):
            options.on_include(database.path)
            options, entry = database.applied(source.name, options)
            whose = entry and shown_path(entry, source.name)
            message = f"taking the folders and macros of {whose} from {database.path}"
            notes += [Diagnostic("note", message, Location(source.name))] if entry else []
        return self._search(source, options, root)._replace(notes=notes)

    def database(self, path: str) -> Database | None:
        """The one that was given, or else the nearest above the file in its repository."""
        if self._compile_commands:
            return self._databases(self._compile_commands)
        root = self.root(path)
        above = (e for e in Path(os.path.abspath(path)).parents if e.is_relative_to(root))
        found = next(filter(None, map(self._usual_place, map(str, above))), None)
        return self._databases(shown_path(found, path)) if found else None

    def _search(self, source: Source, options: ReadOptions, root: str) -> Build:
        """A header that is found adds its folder, as `-I` would."""
        from vyreir.formats.cuda.importer.stand_ins import is_found, is_standard

        folders, choices = [each for each in options.include_dirs if each], []
        first = "".join(f'#include "{each}"\n' for each in options.pre_includes)
        own = "\n".join([*options.defines, first, source.text]).encode("utf-8", "surrogateescape")
        texts = {os.path.abspath(source.name): _scanned(own)}
        for file in (pending := list(texts)):
            beside = os.path.dirname(file)
            for name, is_quoted in texts[file].includes:
                is_ours = is_found(name, ReadOptions())
                places = [beside] * is_quoted + ([] if is_ours else folders)
                paths = (os.path.join(each, name) for each in places)
                path = next(filter(os.path.isfile, paths), None)
                is_missing = not (path or is_ours or is_standard(name))
                if is_missing and (found := self._nearest(name, file, root)):
                    path = os.path.normpath(os.path.join(found[0][1], name))
                    others = [(far, os.path.join(each, name)) for far, each in found[1:]]
                    rivals = [(far, each) for far, each in others if not _is_same(path, each)]
                    is_tied = bool(rivals) and rivals[0][0] == found[0][0]
                    choices.append(Choice(name, path, [each for _, each in rivals], is_tied))
                    folders.append(shown_path(found[0][1], source.name))
                if path and (path := os.path.realpath(path)) not in texts:
                    options.on_include(shown_path(path, source.name))
                    texts[path] = self._text(path)
                    pending.append(path)
        may_hold_a_kernel = any(each.may_hold_a_kernel for each in texts.values())
        return Build(options._replace(include_dirs=folders), choices, [], may_hold_a_kernel)

    def _nearest(self, name: str, includer: str, root: str) -> list[tuple[int, str]]:
        """
        The folders in which `name` is a file, each with how many levels up it branches off. A
        `vendors/mpi.h` that includes `<mpi.h>` does not mean itself.
        """
        *parts, last = Path(os.path.normpath(name)).parts or [""]
        found = []
        for path in (Path(each, last) for each in self.files(root).get(last, ())):
            is_named = list(path.parts[-len(parts) - 1 : -1]) == parts
            if is_named and path.is_file() and str(path.resolve()) != includer:
                folder = path.parents[len(parts)]
                up = len(Path(includer).parts) - shared_folders(includer, str(folder))
                found.append((up, len(folder.parts), str(folder)))
        return [(up, folder) for up, _, folder in sorted(found)]


def defines_a_kernel(path: str) -> bool:
    """In its code, and not in a comment, a string or a macro."""
    with suppress(VyreError):
        if os.path.isfile(path) and "__global__" in (text := Source.read(path).text):
            from vyreir.formats.cuda.importer.directives import Directives

            code = Directives(text.encode("utf-8", "surrogateescape")).code
            return bool(_DEFINITION.search(code))
    return False


def _is_same(first: str, second: str) -> bool:
    return os.access(first, os.R_OK) and os.access(second, os.R_OK) and filecmp.cmp(first, second)


def _text(path: str) -> _Text:
    try:
        with open(path, "rb") as file:
            return _scanned(file.read(MAX_INPUT_BYTES))
    except OSError:
        return _Text([], True)


def _scanned(text: bytes) -> _Text:
    """An `#include` that a macro completes may name anything."""
    from vyreir.formats.cuda.importer.scanning import blank_comments, blank_comments_and_strings

    found, code = _INCLUDE.findall(blank_comments(text)), blank_comments_and_strings(text)
    includes = [(os.fsdecode(q or angled), bool(q)) for q, angled in found if q or angled]
    return _Text(includes, len(includes) < len(found) or bool(_KERNEL_SIGN.search(code)))


def _files(root: str) -> dict[str, list[str]]:
    """The folders that hold a file of each name. What a package manager installed is left out."""

    def listed() -> Iterator[tuple[str, str]]:
        for folder, inner, names in islice(os.walk(root), MOST_FOLDERS):
            if folder != root and any(each in names + inner for each in _ENVIRONMENT_SIGNS):
                inner.clear()
            inner[:] = sorted(e for e in inner if not e.startswith(".") and e not in _INSTALLED)
            yield from ((name, folder) for name in names)

    return grouped(listed())

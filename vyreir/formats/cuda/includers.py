"""The other files of a project that a header's text serves. Each is a configuration of it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from vyreir.diagnostics import Source, VyreError
from vyreir.dialect.collecting import grouped, reachable
from vyreir.formats.options import ReadOptions

COMPILED = (".cu", ".hip", ".cpp", ".cc", ".cxx", ".c")
HEADERS = (".cuh", ".h", ".hpp", ".hh", ".hxx", ".inl", ".inc", ".ipp", ".tpp", ".tcc")
# A macro may hold the name that an `#include` takes.
_NAMED = re.compile(r'#[ \t]*(?:include[ \t]*[<"]|define[^\n"]*")([^\n">\0]+)')


class Includers:
    """It goes by the text, in every branch, so it may find too many. All paths are real."""

    def __init__(self, folders: Mapping[str, Sequence[str]]) -> None:
        """`folders` are those that hold a file of each name."""
        self._folders = folders

    def of(self, paths: Iterable[str]) -> list[str]:
        """These, and what includes one of them at any depth."""
        return sorted(reachable(paths, lambda path: self._direct.get(path, ())))

    def is_compiled(self, path: str) -> bool:
        """A header that nothing includes may be, by its users elsewhere."""
        return path.lower().endswith(COMPILED) or not set(self.of([path])) - {path}

    @cached_property
    def _direct(self) -> dict[str, list[str]]:
        names = (name for name in self._folders if name.lower().endswith((*COMPILED, *HEADERS)))
        paths = (path for name in names for path in self._files(name))
        return grouped((each, os.path.realpath(p)) for p in paths for each in self._named_in(p))

    def _files(self, name: str) -> Iterator[str]:
        paths = (os.path.join(folder, name) for folder in self._folders.get(name, ()))
        return filter(os.path.isfile, paths)

    def _named_in(self, path: str) -> Iterator[str]:
        with suppress(VyreError):
            for name in _NAMED.findall(Source.read(path).text):
                if os.path.isfile(beside := os.path.join(os.path.dirname(path), name)):
                    yield os.path.realpath(beside)
                else:
                    tail = os.sep + os.path.normpath(name).rpartition(os.pardir + os.sep)[2]
                    files = self._files(os.path.basename(name))
                    yield from (os.path.realpath(each) for each in files if each.endswith(tail))


class Reach(Includers):
    """The files that a patch may have to read, and those that it may edit."""

    def __init__(
        self,
        folders: Mapping[str, Sequence[str]],
        may_edit: Callable[[str], bool],
        open: Callable[[str], tuple[Source, ReadOptions]],
    ) -> None:
        super().__init__(folders)
        self.may_edit, self.open = may_edit, open

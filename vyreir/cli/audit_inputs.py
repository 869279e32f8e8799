"""The files that `vyre-audit` takes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from vyreir import formats
from vyreir.cli.destinations import Destinations
from vyreir.diagnostics import Source, one_of
from vyreir.diagnostics.paths import shown_path
from vyreir.dialect.collecting import grouped
from vyreir.formats import NOT_READ
from vyreir.formats.cuda.includers import COMPILED, HEADERS, Includers
from vyreir.formats.cuda.project import Project, defines_a_kernel
from vyreir.project.files import Rules, is_matched, pattern, walk
from vyreir.project.settings import Settings

_EMPTY_OR_REPORT = rb'\s*(?:\Z|\{\s*"(?:(?:format|baseline)_version"|\$schema": "[^"]*sarif))'


class Input(NamedTuple):
    path: str
    named: bool
    """By the user, rather than found in a folder."""
    problem: str | None = None
    """Why a folder gave no files."""
    kernels: Sequence[str] = ()
    """Audit only these."""
    for_headers: frozenset[str] = frozenset()
    """It is read only for the kernels of these, by their real paths."""
    source: Source | None = None
    """As it was audited, once it is to be patched."""
    conflicts: frozenset[tuple[str, str]] = frozenset()
    """The kernels and bindings to patch."""
    from_ptx: frozenset[str] = frozenset()
    """Those of its kernels that were audited in nvcc's PTX."""
    assumed: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Kernels to patch, each with its `assumed_arguments`."""


def inputs_of(
    paths: Sequence[str], format: str | None, settings_at: Callable[[str], Settings]
) -> list[Input]:
    """Each file once. A folder gives its files of `format`, or of any, in sorted order."""
    wanted = [format] if format else formats.INPUT_FORMATS
    suffixes = tuple(suffix for name in wanted for suffix in formats.FORMATS[name].suffixes)
    inputs: dict[str, Input] = {}
    for path in paths:
        own = settings_at(path)
        if path != "-" and os.path.isdir(path):
            found = _search(path, suffixes, own, settings_at)
        else:
            found = (
                [] if own.force_exclude and is_matched(path, own.exclude) else [Input(path, True)]
            )
        for each in found:
            file = os.path.realpath(each.path)
            first = inputs.get(file, each)
            inputs[file] = first._replace(named=first.named or each.named)
    return list(inputs.values())


def launchers_of(
    inputs: Sequence[Input], project: Project, settings_at: Callable[[str], Settings]
) -> list[Input]:
    """The project's other files that include a header's kernels, and so may launch them."""
    own = {os.path.realpath(each.path): each.path for each in inputs}
    headers = [path for path in own.values() if path.lower().endswith(HEADERS)]
    wanted, found = frozenset(map(os.path.realpath, headers)), list[str]()
    for top, some in grouped((project.top(each), each) for each in headers).items():
        others = {
            os.path.realpath(path): shown_path(path, some[0])
            for path in walk(top)
            if path.lower().endswith((".cu", ".hip")) and os.path.realpath(path) not in own
        }
        others = {r: p for r, p in others.items() if not is_matched(p, settings_at(p).exclude)}
        if others:
            homes = map(os.path.realpath, filter(defines_a_kernel, some))
            found += filter(None, map(others.get, Includers(project.files(top)).of(homes)))
    return [Input(path, named=False, for_headers=wanted) for path in found]


def exclusions(texts: Sequence[str], paths: Sequence[str]) -> list[Rules]:
    """Those of `--exclude` count from the working folder, and from each that is searched."""
    lines = tuple(map(pattern, texts))
    outside = tuple(os.path.abspath(each) for each in texts if each.startswith(("/", "../")))
    folders = dict.fromkeys(map(os.path.abspath, [os.curdir, *filter(os.path.isdir, paths)]))
    return [Rules(outside, os.sep), *(Rules(lines, each) for each in folders)] if texts else []


def protect(inputs: Sequence[Input], destinations: Destinations) -> None:
    """A report in the folder that it is about may be replaced by the next."""
    for each in inputs:
        is_aimed_at = any(output.is_input(each.path) for output in destinations.outputs)
        if is_aimed_at and (each.named or not _is_old_report(each.path)):
            destinations.protect(each.path)


def _is_old_report(path: str) -> bool:
    """The shell's `>` leaves an empty one."""
    with suppress(OSError), open(path, "rb") as file:
        return path.lower().endswith(".json") and bool(re.match(_EMPTY_OR_REPORT, file.read(4096)))
    return False


def _search(
    root: str, suffixes: tuple[str, ...], outer: Settings, settings_at: Callable[[str], Settings]
) -> list[Input]:
    found = []

    def unreadable(error: OSError) -> None:
        if not is_matched(error.filename, outer.exclude, is_folder=True):
            reason = f"cannot read the folder: {str(error.strerror).lower()}"
            found.append(Input(error.filename, True, reason))

    def is_wanted(path: str) -> bool:
        """HIP's kernels, and those of many headers, are in files that are named as plain C++."""
        if path.lower().endswith(suffixes):
            return os.path.isfile(path)
        is_cxx = ".cu" in suffixes and path.lower().endswith((*COMPILED, *HEADERS))
        return is_cxx and defines_a_kernel(path)

    paths = list(filter(is_wanted, walk(root, unreadable)))
    # As a header is shown, and as git shows a file.
    paths = [re.sub(r"^(\./+)+", "", each) for each in paths]
    if not paths and not found:
        names = [each.lower() for each in walk(root, unreadable)]
        others = (k for k, v in NOT_READ.items() if any(n.endswith(v.suffixes) for n in names))
        said = "".join(f"; {language} is not read" for language in others)
        return [Input(root, True, f"the folder has no {one_of(suffixes)} file{said}")]
    # A folder that is excluded from above cannot come back by settings of its own.
    paths = [each for each in paths if not is_matched(each, outer.exclude)]
    found += (Input(p, False) for p in paths if not is_matched(p, settings_at(p).exclude))
    return sorted(found, key=lambda each: each.path.split(os.sep))

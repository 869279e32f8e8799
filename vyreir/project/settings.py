"""Settings: the flags of a command or the keywords of a function, over those of `vyre.toml`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from vyreir.diagnostics import Diagnostic, Location, Source
from vyreir.formats.options import KernelOptions, ReadOptions
from vyreir.hardware.targets import DEFAULT_TARGET
from vyreir.project.files import Rules

if TYPE_CHECKING:
    from vyreir.project.toml import Value
    from vyreir.report.audit import AuditOptions
    from vyreir.report.silence import Ignore

REPORT_FORMATS = ("text", "concise", "github", "json", "sarif", "html")


class Settings(NamedTuple):
    """Each is named as its flag."""

    target: str = DEFAULT_TARGET
    include_dirs: Sequence[str] = ()
    defines: Sequence[str] = ()
    as_written: bool = False
    const_budget: int | None = None
    shared_budget: int | None = None
    ignore: Sequence[Ignore] = ()
    exclude: Sequence[Rules] = ()
    force_exclude: bool = False
    fail_on: str | None = None
    baseline: str | None = None
    compile_commands: str | None = None
    format: str = "text"
    jobs: int = 0
    nvcc: bool = False
    verbose: bool = False
    launches: Sequence[tuple[KernelOptions, Value]] = ()
    """With the table that gives each."""
    source: Source | None = None
    """The settings file."""
    folders_at: Mapping[str, Location] = {}
    """Where it names each of its `include_dirs`."""

    def missing_folders(self) -> list[Diagnostic]:
        """Clang passes over such a folder, and the header may then be found somewhere else."""
        missing = (each for each in self.include_dirs if each and not os.path.isdir(each))
        return [
            Diagnostic("warning", f"there is no include folder '{each}'", self.folders_at.get(each))
            for each in dict.fromkeys(missing)
        ]

    def reading(self, options: ReadOptions) -> ReadOptions:
        return options._replace(
            target=self.target,
            include_dirs=self.include_dirs,
            defines=self.defines,
            per_kernel=[each for each, _ in self.launches],
        )

    @property
    def auditing(self) -> AuditOptions:
        from vyreir.report.audit import AuditOptions

        ignores = frozenset(self.ignore)
        return AuditOptions(self.const_budget, self.shared_budget, ignores, self.as_written)

    def under(self, **given: Any) -> Settings:
        """What is `given` wins, unless it is None. A list adds to the file's."""
        given = {key: each for key, each in given.items() if each is not None}
        flags = Settings(**given)
        named = {each.partition("=")[0] for each in flags.defines}
        kept = (each for each in self.defines if each.partition("=")[0] not in named)
        return self._replace(**given)._replace(
            include_dirs=[*flags.include_dirs, *self.include_dirs],
            defines=[*kept, *flags.defines],
            ignore=[*self.ignore, *flags.ignore],
            exclude=[*self.exclude, *flags.exclude],
        )


class Resolver:
    """Gives the settings of any file or folder, and reads each settings file once."""

    def __init__(self, config: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> None:
        self._config, self._given = config, given
        self._in_folder, self._in_file = cache(_in_folder), cache(_in_file)

    def __reduce__(self) -> tuple[object, ...]:
        return Resolver, (self._config, self._given)

    def __call__(self, path: str) -> Settings:
        if self._config is None:
            start = Path(os.path.abspath(path))
            above = (self._in_folder(each, os.path.isabs(path)) for each in (start, *start.parents))
            found = next(filter(None, above), None)
        else:
            found = self._in_file(os.fspath(self._config))
        return (found or Settings()).under(**self._given)


def _in_folder(folder: Path, is_absolute: bool) -> Settings | None:
    for path in filter(os.path.isfile, (folder / "vyre.toml", folder / "pyproject.toml")):
        if settings := _in_file(str(path) if is_absolute else os.path.relpath(path)):
            return settings
    return None


def _in_file(path: str) -> Settings | None:
    """None for a `pyproject.toml` that is only other tools', which is then not even parsed."""
    source = Source.read(path)
    is_shared = os.path.basename(path) == "pyproject.toml"
    if is_shared and not re.search(r"\btool\W+vyre\b|(?m:^)\W*vyre\W*[=.]", source.text):
        return None
    from vyreir.project.settings_file import settings_in

    return settings_in(source, is_shared)

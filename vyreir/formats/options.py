"""What a user can say about an input, whatever its format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vyreir.diagnostics import VyreError
from vyreir.dialect.ops import Dims


class NoKernelError(VyreError):
    """The file holds no kernel, or none of the name that was asked for."""


class ReadOptions(NamedTuple):
    kernel: str | None = None
    """Keep this kernel only."""
    grid: Dims | None = None
    block: Dims | None = None
    args: Mapping[str, str] = {}
    """Typical values of parameters, as they were typed."""
    include_dirs: Sequence[str] = ()
    defines: Sequence[str] = ()
    shared_bytes: int | None = None
    spare_args: bool = False
    """Allow `args` that name no parameter, as when one command line serves many files."""

"""How a run can go wrong: findings, which it survives, and ends, which it does not."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from xdsl.ir import Operation

from vyreir.diagnostics import Diagnostic, VyreError
from vyreir.dialect.navigation import location_of
from vyreir.dialect.ops import BindingOp, KernelOp

DEFAULT_MAX_STEPS = 10_000_000
DEFAULT_MAX_MEMORY = 2 << 30
MORE_MEMORY = "raise it with --max-memory BYTES"

FindingKind = Literal[
    "race",
    "divergent-barrier",
    "divergent-warp",
    "misaligned",
    "same-value-race",
    "volatile-race",
    "out-of-range",
    "unwritten-read",
    "absent-lane",
]
ERROR_KINDS = ("race", "divergent-barrier", "divergent-warp", "misaligned")


class SanitizerFinding(NamedTuple):
    kind: FindingKind
    binding: str | None
    diagnostic: Diagnostic

    @property
    def is_error(self) -> bool:
        return self.kind in ERROR_KINDS


class Unfinished(VyreError):
    """A run ended before its kernel did."""

    printed = ""
    """What the kernel had printed by then."""


class Trapped(Unfinished):
    """The kernel reached a `vyre.trap`, or went through a null pointer."""


class Stuck(Unfinished):
    """Threads wait for something that no other thread can do while they wait."""


class LimitReached(Unfinished):
    """The run needs more steps or more memory than it was given."""


def over_memory(op: Operation, message: str) -> VyreError:
    return LimitReached.at(location_of(op), message, MORE_MEMORY)


def check_memory(kernel: KernelOp, needs: Mapping[BindingOp, int], limit: int) -> None:
    """Called before anything is allocated."""
    if (total := sum(needs.values())) > limit:
        largest = max(needs, key=lambda binding: needs[binding])
        message = (
            f"running '{kernel.sym_name.data}' needs {total} bytes, most of them for "
            f"'{largest.label.data}', which is over the memory limit of {limit}"
        )
        raise over_memory(largest, message)

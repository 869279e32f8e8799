"""
What other values of the guessed parameters say about a finding. `guesses` lists those values.

A fault that is gone at one of them gets a condition, and so does a conflict of 8 ways or more that
falls to 2. Misalignment that another size would cure is not reported.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from functools import partial
from shlex import quote

import numpy as np

from vyreir.analysis.lane_patterns import Pattern
from vyreir.analysis.roles import Role
from vyreir.analysis.sites import SiteReport
from vyreir.dialect import ops
from vyreir.dialect.keywords import Direction, Space
from vyreir.dialect.literals import Number
from vyreir.hardware.requests import IDLE, bank_cost, distinct_addresses, sector_cost
from vyreir.report.guesses import Guesses, Trial, Values, fault_in, reached_in
from vyreir.report.model import AnySite
from vyreir.transforms.bank_pad.analysis import BankSite
from vyreir.transforms.coalesce import CoalesceSite

_MOST_CHANGED_ALONE = 6


class Trials(Guesses):
    def _indexing(self, accesses: Iterable[ops.Access]) -> list[str]:
        """The guessed parameters that decide their indices."""
        inputs = [value for access in accesses for value in access.inputs]
        return [name for name in self.values if any(e in self._decided(name) for e in inputs)]

    def _in(self, trial: Trial, site: SiteReport) -> AnySite:
        return self._site(trial.facts, self._accesses[site.op_index])

    def _other_value(self, name: str, between: Container[str]) -> Number:
        value = self.values[name]
        return {
            Role.STEP: self._roles.units[name],
            Role.SHIFT: 0 if name in between else value,
            Role.FLAG: int(not value),
            Role.SIZE: value - 1 or 3,
        }.get(self._role_of[name], value)

    def _others(self, role: Role, change: Callable[[str], Number]) -> Trial:
        """The launch with each parameter of one role changed, as far as the guards allow."""
        best = self._try(self.values)
        changes = {name: change(name) for name in self.values if self._role_of[name] == role}
        if (trial := self._try({**best.values, **changes})).broken <= best.broken:
            return trial
        for name, value in list(changes.items())[:_MOST_CHANGED_ALONE]:
            trial = self._try({**best.values, name: value})
            best = trial if trial.broken <= best.broken else best
        return best

    def _refutes(self, trial: Trial, site: AnySite, by_default: bool = False) -> bool:
        """Whether the site lacks its fault there. `by_default` is the answer if it does not run."""
        other = self._in(trial, site)
        before, after = site.as_compiled, other.as_compiled
        if not after.requests or trial.reached[self._accesses[site.op_index]] < 2:
            return by_default
        # The rows of a narrow block meet in some bank at nearly any pitch.
        if isinstance(before, BankSite) and isinstance(after, BankSite):
            return after.way_count <= (2 if before.way_count >= 8 else 1)
        return fault_in(other) != fault_in(site)

    def condition(self, site: AnySite) -> str | None:
        """Of a fault that the site has at the assumed values, and lacks at some others."""
        if (fault := fault_in(site)) is None:
            return None
        if self._call.is_block_guessed and self._is_between_rows(site.as_compiled):
            return f"when blocks are {self._kernel.workgroup_size[0]} threads wide"
        if not self.values:
            return None
        roles = self._roles
        access, values = self._accesses[site.op_index], self.values
        indexing = self._indexing([access])
        between = roles.between_lanes(access)
        if fault == "W-COALESCE-MISALIGNED":
            # Some offset would align it, and so would a step that is really a row's length.
            movers = [n for n in indexing if values[n] % 32 or self._role_of[n] == Role.OFFSET]
            movers = [n for n in movers if self._role_of[n] <= Role.SIZE]
            if names := [n for n in movers if self._role_of[n] != Role.INNERMOST]:
                return f"when {_spelled(values, names)}"
        other = partial(self._other_value, between=between)
        changes: list[tuple[Role, Callable[[str], Number]]]
        changes = [(role, other) for role in (Role.STEP, Role.SHIFT, Role.FLAG, Role.SIZE)]
        # Where a warp covers two rows, the best pitch is an odd number of half warps.
        if isinstance(site, BankSite) and roles.in_shared.intersection(indexing):
            changes.append((Role.SIZE, lambda n: 48 if n in roles.in_shared else values[n]))
        for role, change in changes:
            if not (names := [name for name in indexing if self._role_of[name] == role]):
                continue
            is_its_stride = role == Role.STEP and any(name in between for name in names)
            if not self._refutes(trial := self._others(role, change), site, is_its_stride):
                continue
            names = [name for name in names if trial.values[name] != values[name]] or names
            names = [name for name in names if name in between] or names
            listed = " or ".join(map(_quoted, names))
            if role in (Role.STEP, Role.SHIFT) and isinstance(site, CoalesceSite):
                return f"when {listed} is more than {trial.values[names[0]]}"
            if role == Role.SIZE and all(values[name] == 32 for name in names):
                tripled = self._others(role, lambda name: 3 * values[name])
                if not self._refutes(tripled, site):
                    return f"when {listed} is a multiple of 32"
            return f"when {_spelled(values, names)}, and not when {_spelled(trial.values, names)}"
        return None

    def _is_between_rows(self, site: AnySite) -> bool:
        """Whether each row of the block would be served well if it had a warp to itself."""
        target, (width, *others) = self._given.target, self._kernel.workgroup_size
        if width >= target.lanes or target.lanes % width or max(others) == 1:
            return False
        lanes = np.array([IDLE if each is None else each for each in site.example])
        rows = np.where(
            np.arange(target.lanes) // width == np.c_[: len(lanes) // width], lanes, IDLE
        )
        if isinstance(site, BankSite):
            if site.instruction not in ("load", "store"):
                return False
            direction = Direction(site.instruction)
            return bool(bank_cost(target, direction, site.bytes_per_lane, rows).ways.max() <= 1)
        if site.space == Space.CONSTANT:
            return bool(distinct_addresses(rows).max() <= 1)
        sectors, ideal = sector_cost(target, site.bytes_per_lane, rows)
        return site.instruction != "wmma" and site.pattern.is_problematic and all(sectors <= ideal)

    def strides_of(self, site: CoalesceSite) -> list[str]:
        """The guessed parameters that were seen to set the distance between its lanes, quoted."""
        between = self._roles.between_lanes(self._accesses[site.op_index]) if self.values else []
        change = partial(self._other_value, between=between)
        names = []
        for name in (each for each in between if each in self.values):
            trial = self._others(self._role_of[name], change)
            other = self._in(trial, site).as_compiled
            is_moved = isinstance(other, CoalesceSite) and other.pattern != site.pattern
            names += [name] * (is_moved and trial.values[name] != self.values[name])
        return list(map(_quoted, names))

    def other_pattern(self, site: CoalesceSite) -> Pattern:
        """At the other sizes, if its fault holds there too."""
        if self._indexing([self._accesses[site.op_index]]):
            trial = self._others(Role.SIZE, partial(self._other_value, between=()))
            other = self._in(trial, site).as_compiled
            if isinstance(other, CoalesceSite) and fault_in(other) == fault_in(site):
                return other.pattern
        return site.pattern

    def flags_for(self, accesses: Iterable[ops.Access]) -> str:
        """What gives another command the guessed values that decide their indices."""
        return " ".join(f"--arg {quote(n)}={self.values[n]}" for n in self._indexing(accesses))

    def why_unreached(self, report: SiteReport) -> str | None:
        """Of one that no lane makes. None if that is its true count, or other values clear it."""
        access = self._accesses[report.op_index]
        reaching = (t for t in self._tried.values() if not t.broken and access in t.reached)
        if trial := next(reaching, None):
            if fault_in(self._in(trial, report)) in (None, "W-COALESCE-MISALIGNED"):
                return None
            names = [name for name in self.values if trial.values[name] != self.values[name]]
            return f"runs only at other values, such as {_spelled(trial.values, names)}"
        if self.facts.trace.sites[access].strays:
            return "is out of range in every lane"
        needed = self._given.dependence.needed_for((), [access.op])
        tests = (e for e in self._kernel.params if e.default is None and e.result in needed)
        if nulls := [_quoted(each.null_of.data) for each in tests if each.null_of]:
            return f"does not run with {' and '.join(nulls)} taken as not null"
        if self.values and self._behind(access.op):
            return "does not run at the values that were tried"
        if not self._has_grid and self._given.dependence.varies_by_workgroup((), access.op):
            return "does not run in the workgroups that were tried"
        return None if reached_in(self.facts) else "does not run in this launch"

    def assumed_for(self, op_indices: Iterable[int] | None = None) -> str:
        """The guesses that the figures of these accesses rest on, or all."""
        if op_indices is None or not self.values:
            return _spelled(self.values, self.values)
        names = {name for at in op_indices for name in self._behind(self._accesses[at].op)}
        return _spelled(self.values, (name for name in self.values if name in names))


def _spelled(values: Values, names: Iterable[str]) -> str:
    return ", ".join(f"{'parameter ' * name.isdigit()}{name}={values[name]}" for name in names)


def _quoted(name: str) -> str:
    """PTX names a parameter by its position."""
    return f"parameter {name}" if name.isdigit() else f"'{name}'"

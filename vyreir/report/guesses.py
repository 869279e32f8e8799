"""
Tries typical values for the sizes that nobody gave, so that a kernel can be judged without them.

The first guess follows from each parameter's role, and is mended until it passes the kernel's
guards. That launch gives the figures. `trials` tries to refute its findings.

    Use                                      Counted at             Also tried at
    A bound, a divisor or a row's length     1,024; 32 if shared    One less; 48 and 96 if shared
    A window, as k in `width - k + 1`        33                     32
    A lone global step, as in `x[i * inc]`   2                      1
    The lanes' stride among several          1
    An offset or a lower bound               0
    A shift, or a fast division's factor     Those of that size     A left shift at 0
    A flag that decides an index             One value              The other

Sizes are smaller where they are multiplied, and larger where threads split one. Only the first
workgroups and trips are followed.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from typing import NamedTuple

from xdsl.dialects.builtin import DictionaryAttr, UnitAttr
from xdsl.ir import Operation

from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.roles import Role, Roles
from vyreir.dialect import ops
from vyreir.dialect.builder import dims_attr
from vyreir.dialect.collecting import preorder
from vyreir.dialect.literals import Number, literal
from vyreir.dialect.types import type_of
from vyreir.execution.tracer import ASSUMED, first_workgroups
from vyreir.formats.host import HostCall, Term, evaluate
from vyreir.report.model import AnySite
from vyreir.transforms.bank_pad.analysis import BankSite, bank_site
from vyreir.transforms.coalesce import coalesce_site, fault_of

Values = Mapping[str, Number]

# A size is a power of two, and a product of sizes leaves room in 32 bits.
_LARGEST_POWER, _SMALLEST_POWER, _PRODUCT_POWER = 10, 5, 28
# `width - k + 1` is then a whole number of warps.
_WINDOW = 33
_SHIFTS = range(33)
_MOST_TRIALS, _FEWEST_TRIALS, _MOST_WORK = 24, 3, 60_000


class Trial(NamedTuple):
    values: Values
    facts: KernelFacts
    broken: int
    """How many assertions and guards of the host it fails."""
    reached: Counter[ops.Access]
    strays: frozenset[ops.Access]


def fault_in(site: AnySite) -> str | None:
    """Its kind, as compiled. A stride and a scatter count as one."""
    run = site.as_compiled
    if isinstance(run, BankSite):
        return "W-BANK-CONFLICT" if run.severity else None
    fault = None if run.is_unknown else fault_of(run)
    return fault[0].replace("SCATTERED", "STRIDED") if fault else None


class Guesses:
    """Inside `launch`, the kernel has the assumed launch, and `facts` are of that."""

    def __init__(self, facts: KernelFacts) -> None:
        self._given, self._kernel, self._call = facts, facts.kernel, HostCall.of(facts.kernel)
        self._params = {each.label.data: each for each in self._kernel.params}
        self._known = {n: p.typical for n, p in self._params.items() if p.typical is not None}
        self._has_grid = self._kernel.grid is not None
        needed = facts.dependence.addressing
        is_open = any(p.typical is None and p.result in needed for p in self._kernel.params)
        self._role_of = self._roles.roles if is_open else {}
        self._ids = [op for op in facts.op_indices if isinstance(op, _OF_THE_GRID)]
        self._accesses = {facts.index_of(each): each for each in facts.dependence.accesses}
        self._tried: dict[tuple[Number, ...], Trial] = {}
        self._site = cache(_site_of)
        results = {name: each.result for name, each in self._params.items()}
        self._decided = cache(lambda name: facts.dependence.decided_by([results[name]]))
        self.facts, self.values = facts, dict[str, Number]()
        self.is_stuck = False
        """No values were found that pass the guards and run an access."""
        if self._role_of:
            best = self._mended(self._first_guess())
            self.is_stuck = best.broken > 0 or not best.reached
            if not self.is_stuck:
                self.facts, self.values = best.facts, dict(best.values)
        elif not self._has_grid and self._grid_matters():
            wider = self._try({})
            if (
                facts.is_quick
                or wider.reached.keys() > reached_in(facts).keys()
                or self._faults(wider.facts).items() - self._faults(facts).items()
            ):
                self.facts = wider.facts

    @cached_property
    def _roles(self) -> Roles:
        return Roles(self._given)

    @cached_property
    def _guards(self) -> list[Term]:
        """The host's, and that what it works out from the guesses fits its parameter."""
        types = {name: type_of(self._params[name].result) for name in self._role_of}
        ties = (each for each in self._call.ties.items() if each[0] in types)
        fits = (("<=", term, types[name].maximum) for name, term in ties if types[name].is_integer)
        return [*self._call.guards, *fits]

    @contextmanager
    def launch(self) -> Iterator[KernelFacts]:
        """Gives the kernel the launch that its figures are of, for a while."""
        if self.facts is self._given:
            yield self.facts
        else:
            with self._launched(self.values):
                yield self.facts

    @contextmanager
    def _launched(self, values: Values) -> Iterator[None]:
        kernel, everything = self._kernel, self._with_ties(values)
        before = {op: dict(op.attributes) for op in (kernel, *self._params.values())}
        for name in values:
            param = self._params[name]
            param.default = literal(everything[name], type_of(param.result))
        if not self._has_grid:
            used = {op.dimension for op in self._ids}
            x, y, z = (4 if axis in used else 1 for axis in range(3))
            sizes = zip(self._call.grid(everything), first_workgroups((x, y, z)), strict=True)
            kernel.attributes["grid"] = dims_attr([known or guess for known, guess in sizes])
        kernel.attributes[ASSUMED] = DictionaryAttr(dict.fromkeys(values, UnitAttr()))
        try:
            yield
        finally:
            for op, attributes in before.items():
                op.attributes = attributes

    def _with_ties(self, values: Values) -> Values:
        everything = {**self._known, **values}
        for shift, multiplier in self._fast_divisions:
            everything[shift] = _shift_for(multiplier, shift, everything)
        return self._call.tied(everything) | self._known

    @cached_property
    def _fast_divisions(self) -> list[tuple[str, Term]]:
        """Each shift that the host finds in a way that was not followed, with its multiplier."""
        role_of, ties = self._role_of, self._call.ties
        return [
            (leaf, term)
            for name, term in ties.items()
            if role_of.get(name) == Role.MULTIPLIER
            for leaf in preorder(term, _operands)
            if isinstance(leaf, str) and role_of.get(leaf) == Role.SHIFT and leaf not in ties
        ]

    def _grid_matters(self) -> bool:
        """Whether a workgroup's place decides who runs an access, or the grid's size an index."""
        dependence = self._given.dependence
        sizes = [op.result for op in self._ids if isinstance(op, ops.NumWorkgroupsOp)]
        sized = dependence.decided_by(sizes)
        return any(
            dependence.varies_by_workgroup((), each.op)
            or dependence.is_among(sized, each.inputs, each.op)
            for each in dependence.accesses
        )

    # Finding values that suit the kernel

    def _first_guess(self) -> Values:
        roles = self._roles
        power = max(min(_PRODUCT_POWER // roles.degree, _LARGEST_POWER), _SMALLEST_POWER)
        values: dict[str, Number] = {}
        for name, role in self._role_of.items():
            size = 32 if name in roles.in_shared else 1 << min(power * roles.power(name), 30)
            if size < 1 << _LARGEST_POWER and not roles.is_factor(name):
                size = 1 << _LARGEST_POWER
            size = min(size, _WINDOW) if name in roles.windows else size
            unit = roles.units[name]
            values[name] = {
                Role.SIZE: min(size, type_of(self._params[name].result).maximum // 2 + 1),
                Role.STEP: 1 if type_of(self._params[name].result).is_float else 2 * unit,
                Role.INNERMOST: unit,
                Role.SHIFT: power,
                Role.MULTIPLIER: 1,
            }.get(role, 0)
        return values

    def _broken_guards(self, values: Values) -> int:
        everything = self._with_ties(values)
        return sum(evaluate(each, everything) == 0 for each in self._guards)

    def _try(self, values: Values) -> Trial:
        values = {name: each for name, each in self._with_ties(values).items() if name in values}
        if (key := tuple(values.values())) not in self._tried:
            with self._launched(values):
                trace = (facts := self._given.relaunched()).trace
            broken = self._broken_guards(values) + sum(bool(self._behind(e)) for e in trace.traps)
            strays = frozenset(access for access, site in trace.sites.items() if site.strays)
            self._tried[key] = Trial(values, facts, broken, reached_in(facts), strays)
        return self._tried[key]

    def _behind(self, op: Operation) -> list[str]:
        """The guessed parameters that decide an op's addresses, or who reaches it."""
        inputs = [value for access in ops.memory_accesses(op) for value in access.inputs]
        is_among = self._given.dependence.is_among
        return [name for name in self._role_of if is_among(self._decided(name), inputs, op)]

    def _mended(self, values: Values) -> Trial:
        """Takes each change that breaks less, or reaches all that was reached and more."""
        best = self._try(values)
        changes = self._changes(best)
        while (change := next(changes, None)) is not None:
            work = sum(each.facts.trace.work for each in self._tried.values())
            is_spent = work > _MOST_WORK and (len(self._tried) > _FEWEST_TRIALS or best.reached)
            if is_spent or len(self._tried) > _MOST_TRIALS:
                break
            values = {**best.values, **change}
            # The guards come first, as they cost no trial.
            failing = self._broken_guards(best.values)
            if self._broken_guards(values) >= max(failing, 1):
                continue
            trial = self._try(values)
            is_odd = any(each > 2 and each % 2 for each in change.values())
            gains = trial.reached > best.reached and trial.strays <= best.strays and not is_odd
            fits = trial.reached.keys() >= best.reached.keys() and trial.strays < best.strays
            is_sound = trial.broken <= best.broken
            # An assertion is also avoided by running nothing. The host's guards are not.
            mends = trial.broken < best.broken and (trial.reached or not best.reached or failing)
            if mends or (is_sound and (gains or fits)):
                best, changes = trial, self._changes(trial)
        return best

    def _changes(self, trial: Trial) -> Iterator[Values]:
        """To the parameters behind whatever is amiss, the likeliest first."""
        roles = self._roles
        values, trace = trial.values, trial.facts.trace
        everything = self._with_ties(values)
        failed = [each for each in self._guards if evaluate(each, everything) == 0]
        leaves = [leaf for each in failed for leaf in preorder(each, _operands)]
        amiss = [op for op in self._given.op_indices if op in trace.traps]
        if not amiss and not failed:
            settled = self._covered() - trial.strays
            amiss = [access.op for access in trace.sites if access not in settled]
        if not amiss and not failed:
            # In `i * chunk + j < n`, the bound must leave room for more than one lane's chunk.
            for access in (each for each in trace.sites if trial.reached[each] == 1):
                if not (between := roles.between_lanes(access)):
                    continue
                bounds = (name for name in self._behind(access.op) if name not in between)
                yield {n: _larger(values[n]) for n in bounds if self._role_of[n] == Role.SIZE}
        behind = {name for op in amiss[:8] for name in self._behind(op)}
        names = [name for name in values if name in behind or name in leaves]
        sizes = [name for name in names if self._role_of[name] == Role.SIZE]
        for name in names:
            limits = [*roles.compared[name], *(n for n in leaves if isinstance(n, int) and n > 1)]
            if self._role_of[name] == Role.FLAG:
                limits.append(1)
            yield from ({name: each} for each in dict.fromkeys(limits) if each or name not in sizes)
        is_too_big = trial.strays or trial.broken or not trial.reached
        for divisor in (2, 4, 16, 32, 64) if is_too_big else ():
            smaller = ({name: max(values[name] // divisor, 1)} for name in sizes)
            allowed = (e for e in smaller if self._broken_guards({**values, **e}) <= len(failed))
            yield dict(ChainMap(*allowed))
        # A guard costs little to try, so one such as `n / heads == 64` is searched.
        for name in (each for each in names if each in leaves):
            powers = sorted((1 << n for n in range(31)), key=lambda n: abs(n - values[name]))
            broken = (self._broken_guards({**values, name: each}) for each in powers)
            fewest, at = min((count, at) for at, count in enumerate(broken))
            if fewest < len(failed):
                yield {name: powers[at]}
        yield {name: values[name] - 1 for name in sizes}
        yield from ({name: _larger(values[name])} for name in sizes)
        for value in (0, 1, 32, 1024):
            yield from ({name: value} for name in names if value or name not in sizes)

    def _covered(self) -> set[ops.Access]:
        return {a for trial in self._tried.values() if not trial.broken for a in trial.reached}

    def _faults(self, facts: KernelFacts) -> dict[int, str]:
        sites = (self._site(facts, access) for access in facts.trace.sites)
        return {site.op_index: fault for site in sites if (fault := fault_in(site))}


_OF_THE_GRID = (ops.WorkgroupIdOp, ops.GlobalIdOp, ops.NumWorkgroupsOp)


def _operands(term: object) -> list[object]:
    return list(term[1:]) if isinstance(term, (list, tuple)) else []


def _shift_for(multiplier: Term, shift: str, values: Values) -> Number:
    """The least at which the multiplier is positive: the logarithm of the divisor, rounded up."""

    def is_enough(count: int) -> bool:
        return (evaluate(multiplier, {**values, shift: count}) or 0) > 0

    least = bisect_left(_SHIFTS, True, key=is_enough)
    return least if least in _SHIFTS else values.get(shift, 0)


def _site_of(facts: KernelFacts, access: ops.Access) -> AnySite:
    analyze = coalesce_site if access.binding.is_external else bank_site
    return analyze(facts.compilation.site_of(access), facts)


def reached_in(facts: KernelFacts) -> Counter[ops.Access]:
    """For each access that runs, the most threads that make it together, up to a warp's."""
    found, threads, lanes = Counter[ops.Access](), facts.kernel.threads, facts.target.lanes
    for access, site in facts.trace.sites.items():
        for visit in site.visits:
            active = visit.indices >= 0
            if most := int(active.sum(axis=1).max()) * threads // active.shape[1]:
                found[access] = max(found[access], min(most, lanes))
            if most >= lanes:
                break
    return found


def _larger(size: Number) -> Number:
    return min(size * 64, 1 << 30)

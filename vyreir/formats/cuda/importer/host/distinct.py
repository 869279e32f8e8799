"""The launches that were met, in the kernel's terms, without those that it cannot tell apart."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import product, zip_longest
from math import prod
from typing import NamedTuple, TypeVar

from vyreir.diagnostics.limits import MAX_THREADS
from vyreir.dialect.collecting import grouped
from vyreir.dialect.literals import Number, parse_number
from vyreir.dialect.ops import Dims
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import Leaf
from vyreir.formats.cuda.importer.host.expressions import Met
from vyreir.formats.cuda.importer.host.state import (
    Substitution,
    apply,
    conjuncts,
    is_number,
    leaves_of,
    part_at,
    settled_by,
    size_of,
    unknowns_in,
)
from vyreir.formats.cuda.importer.kernel import parameter_names
from vyreir.formats.cuda.importer.launches import Launch
from vyreir.formats.cuda.importer.unit import Unit
from vyreir.formats.host import HostCall, Term
from vyreir.formats.options import ReadOptions

T = TypeVar("T")

# For the unknowns of a block. The first brings one such as `min(n, 256)` to its cap.
_LARGE = 1 << 16
_TRIED = (_LARGE, 256, 1024, 128, 64, 32, 16, 8, 4, 2, 1)


class Variant(NamedTuple):
    launch: Launch
    call: HostCall
    is_block_assumed: bool


def variants(
    unit: Unit,
    kernel: Node,
    launches: Sequence[Met],
    options: ReadOptions,
    bound: Callable[[], int],
) -> list[Variant]:
    """Those that agree with the user's block and arguments, or failing that all."""
    found = [_variant(unit, kernel, each, options, bound) for each in launches]
    return [each for each, agrees in found if agrees] or [each for each, _ in found]


def _arguments(unit: Unit, kernel: Node, met: Met) -> Iterator[tuple[str, Leaf, Term]]:
    """Each scalar and pointer, those in structs too."""
    declared = zip(parameter_names(kernel), kernel.parameters, met.arguments, strict=False)
    for name, parameter, value in declared:
        with suppress(Refusal):
            for leaf in unit.types.of(parameter).decayed.leaves:
                yield name + leaf.path, leaf, part_at(value, leaf.path)


def _variant(
    unit: Unit, kernel: Node, met: Met, options: ReadOptions, bound: Callable[[], int]
) -> tuple[Variant, bool]:
    arguments, known = list(_arguments(unit, kernel, met)), settled_by(met.guards)
    given: dict[Term, Term] = {}
    for name, leaf, term in arguments:
        if leaf.scalar and name in options.args and isinstance(term, (str, tuple)):
            with suppress(ValueError):
                given[term] = parse_number(options.args[name], leaf.scalar)
    pairs = list(zip(met.block, options.block or (), strict=False))
    given |= {term: size for term, size in pairs if isinstance(term, (str, tuple))}
    guards = list(map(Substitution(given), met.guards))
    agrees = 0 not in guards and all(term == size for term, size in pairs if is_number(term))
    known |= given
    sizes = list(map(Substitution(known), met.block))
    block = _dims(sizes)
    is_assumed = block is None and options.block is None
    if is_assumed and any(is_number(e) or isinstance(e, tuple) for e in sizes):
        block, values = _likely_block(sizes, guards, bound() or MAX_THREADS)
        known |= {name: each for name, each in values.items() if each != _LARGE}
        guards += [apply("==", *each) for each in zip(sizes, block or (), strict=False)]
        known |= {a: b for a, b in zip(sizes, block or (), strict=False) if not is_number(a)}

    settled = Substitution(known)
    terms = {name: settled(term) for name, _, term in arguments}
    is_scalar = {name: leaf.scalar is not None for name, leaf, _ in arguments}
    numbers = {n: t for n, t in terms.items() if is_number(t) and (is_scalar[n] or t == 0)}
    pointers = grouped((t, n) for n, t in terms.items() if t and not is_scalar[n])
    grid, shared = [settled(each) for each in met.grid], settled(met.shared_bytes)
    shared = shared if isinstance(shared, int) and 0 <= shared < 1 << 31 else None
    launch = Launch(met.at, _dims(grid), block, shared, numbers, [*pointers.values()], met.at, True)
    open_terms = {n: t for n, t in terms.items() if is_scalar[n] and isinstance(t, (str, tuple))}
    call = _host_call(open_terms, grid, guards)._replace(at=unit.locate(met.at))
    return Variant(launch, call, is_assumed and block is not None), agrees


def _dims(sizes: Sequence[Term]) -> Dims | None:
    x, y, z = sizes
    return (x, y, z) if all(isinstance(n, int) and 0 < n < 1 << 31 for n in sizes) else None


def _likely_block(
    sizes: list[Term], guards: list[Term], most: int
) -> tuple[Dims | None, dict[Term, Number]]:
    """Whole warps if it can be, with the values that lead to it."""
    found: tuple[Dims | None, dict[Term, Number]] = None, {}
    # Where a guard names the sizes that there may be, as in `n / k == 64`, no unknown need fit.
    parts = unknowns_in(*sizes), [each for each in sizes if not is_number(each)]
    for names, size in product(parts, _TRIED):
        values: dict[Term, Number] = dict.fromkeys(names, size)
        settled = Substitution(values)
        block = _dims([settled(each) for each in sizes])
        if block and prod(block) <= most and 0 not in map(settled, guards):
            if prod(block) % 32 == 0:
                return block, values
            found = found if found[0] else (block, values)
    return found


def _host_call(arguments: dict[str, Term], grid: list[Term], guards: list[Term]) -> HostCall:
    """Each of the host's terms is said with parameters, or not at all."""
    names: dict[Term, Term] = {}
    ties = {}
    renamed = Substitution(names)

    def said(term: Term) -> Term:
        term = renamed(term)
        return term if leaves_of(term) <= arguments.keys() else None

    for name, term in sorted(arguments.items(), key=lambda each: size_of(each[1])):
        if (tie := said(term)) is None:
            names[term] = name
            renamed = Substitution(names)
        else:
            ties[name] = tie
    parts = (part for each in guards for part in conjuncts(each))
    kept = [each for each in dict.fromkeys(map(said, parts)) if isinstance(each, tuple)]
    return HostCall(None, [said(each) for each in grid], ties, kept)


def distinct(found: Sequence[Variant], deciding: Set[str], options: ReadOptions) -> list[Variant]:
    """Of launches in one block. `deciding` are the parameters that an access depends on."""
    names = deciding - options.args.keys()
    differing = {n for n in names if len({each.launch.arguments.get(n) for each in found}) > 1}

    def key(variant: Variant) -> Hashable:
        numbers = [variant.launch.arguments.get(name) for name in differing]
        return options.grid or variant.launch.grid, *numbers

    def merged(first: Variant, *others: Variant) -> Variant:
        guards = [g for g in first.call.guards if all(g in e.call.guards for e in others)]
        ties = first.call.ties.items()
        shared = {n: t for n, t in ties if all(e.call.ties.get(n) == t for e in others)}
        told_by = [f"{n}={each}" for n, each in first.launch.arguments.items() if n in differing]
        return first._replace(call=first.call._replace(guards=guards, ties=shared, told_by=told_by))

    return [merged(*each) for each in grouped((key(e), e) for e in found).values()]


def in_turns(groups: Sequence[Sequence[T]]) -> list[T]:
    """
    >>> in_turns(["abc", "x"])
    ['a', 'x', 'b', 'c']
    """
    return [each for row in zip_longest(*groups) for each in row if each is not None]

"""What is said about a patch: its gain, what was checked, and where it stops fitting."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Diagnostic, VyreError, all_of, plural
from vyreir.dialect.collecting import grouped
from vyreir.dialect.navigation import location_of
from vyreir.dialect.understood import needed_opaques
from vyreir.formats.cuda.patch.changes import Change
from vyreir.formats.cuda.patch.checks import Checks
from vyreir.formats.cuda.patch.configurations import Configuration, Reader, reached_from
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.cuda.patch.recount import recounted, shared_counts

PATCHED, NOT_PATCHED = "patched", "no patch for"
_LARGEST_SIZE = 1 << 16


def heading(outcome: str, label: str, kernel: str) -> str:
    return f"{outcome} '{label}' in '{kernel}'"


def is_about(note: Diagnostic, outcome: str, label: str, kernel: str) -> bool:
    """Whether it has that heading, for any instance or overload of the kernel."""
    start = heading(outcome, label, kernel).removesuffix("'")
    return note.message.startswith((f"{start}'", f"{start}<", f"{start}."))


def gains(change: Change, after: Mapping[Configuration, KernelFacts]) -> Iterator[Diagnostic]:
    """For the launches that were audited, or else for one that conflicts."""
    conflicting = [tile.config for tile in change.layouts if tile.conflicts]
    other = [] if any(each.is_audited for each in conflicting) else conflicting[:1]
    growths = grouped((tile.memory, tile.growth(each)) for tile, each in change.layouts.items())
    for memory, growth in growths.items():
        config = memory.config
        if config in other if other else config.is_audited:
            old = shared_counts(config.facts, memory.label)
            new = recounted(config.facts, after[config], change.layouts, memory.label)
            message = (
                f"{heading(PATCHED, memory.label, config.name)} to use {change.summary}: "
                f"{old.ways}-way to {new.ways}-way, {old.wavefronts} to {new.wavefronts} "
                f"modelled wavefronts, {sum(growth):+} bytes"
            )
            if assumed := config.build.reader.assumed.get(config.name):
                message += f"; assuming {', '.join(map('='.join, assumed.items()))}"
            yield Diagnostic("note", message, location_of(memory.binding))


def machine_code(checks: Checks, changes: Sequence[Change]) -> Iterator[Diagnostic]:
    """What nvcc made of each instance. Of its launches, the first speaks for the rest."""
    compared = grouped((config.name, config) for config in checks.compiled) if changes else {}
    for config, *_ in compared.values():
        each = checks.compiled[config]
        blocks = f"{each.before.resident} to {plural(each.after.resident, 'block')} an SM"
        executed = f"about {each.added:+} executed instructions" if each.added else None
        figures = ", ".join(filter(None, [str(each), blocks, executed]))
        message = f"compiled {config} for {config.facts.target.name}: {figures}"
        yield Diagnostic("note", message, config.unit.locate(config.kernel.position))


def what_was_checked(checks: Checks, changes: Sequence[Change]) -> Iterator[Diagnostic]:
    configs = dict.fromkeys(tile.config for change in changes for tile in change.layouts)
    outcomes = {
        True: "checked the addresses, and the results of trial runs, of {}",
        False: "checked only the addresses of {}, since the original does not run cleanly",
    }
    for runs, message in outcomes.items():
        if own := [each for each in configs if checks.runs(each) is runs]:
            where = own[0].unit.locate(own[0].kernel.position)
            message = message.format(all_of(dict.fromkeys(map(str, own))))
            kernels = (each.facts.kernel for each in own if runs)
            if calls := [f"'{op.source_name.data}'" for e in kernels for op in needed_opaques(e)]:
                message += f", with made-up values for {all_of(dict.fromkeys(calls))}"
            if whole := min(filter(None, map(checks.whole_trials, own)), default=0):
                message += f"; the runs are long, so only {whole} had arguments of full size"
            yield Diagnostic("note", message, where)


def sizes_past_the_limit(
    family: Family, checks: Checks, changes: Sequence[Change]
) -> Iterator[Diagnostic]:
    """A size that nobody names may fit today, and not once the array has grown."""
    tiles = [t for c in changes for t, each in c.layouts.items() if t.growth(each) > 0]
    memories = [t.memory for t in tiles if not t.memory.is_dynamic]
    neighbours = (
        (config, config.functions.owners.get(node), [node.extent])
        for config in dict.fromkeys(each.config for each in memories)
        for node in reached_from(config.kernel)
        if node.has_attribute("shared")
    )
    if not any(family.open_in(*each) for each in neighbours):
        return
    limit, where = family.reader.target.static_shared_bytes, location_of(memories[0].binding)
    macros = sorted(family.open_sizes)
    # Where several macros can give one size its value, any of them speaks for the rest.
    aliases = [each for each in macros if each not in family.views[0].mentions.macros]
    patched = checks.patched(changes)[family.reader]
    for name in (each for each in macros if each not in aliases[1:]):
        sizes = range(1, _LARGEST_SIZE)
        least = 1 + bisect_left(sizes, True, key=lambda n: _bytes(family, patched, name, n) > limit)
        if least < _LARGEST_SIZE and _bytes(family, family.reader, name, least) <= limit:
            message = f"under -D {name}={least} the patched file would pass the limit of {limit} "
            yield Diagnostic("note", message + "bytes of shared memory, and not compile", where)
    if not macros:
        message = "an instance that this file does not make, and that is close to the limit of "
        yield Diagnostic(
            "note", f"{message}{limit} bytes of shared memory, may no longer compile", where
        )


def _bytes(family: Family, reader: Reader, name: str, value: int) -> int:
    """The most static shared memory that any of the kernels declares."""
    others = (each for each in reader.options.defines if each.partition("=")[0] != name)
    try:
        build = reader.build((*others, f"{name}={value}"), family.kernels)
    except VyreError:
        return 0
    return max(map(build.declared_bytes, build.choices), default=0)

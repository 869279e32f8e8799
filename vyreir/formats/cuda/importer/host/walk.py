"""Runs a file's host code from its outermost functions, and gathers the launches that it meets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from vyreir.dialect.collecting import grouped
from vyreir.formats.cuda.importer.cursors import Node, Refusal, functions_in
from vyreir.formats.cuda.importer.host.expressions import Met
from vyreir.formats.cuda.importer.host.state import (
    Function,
    Substitution,
    apply,
    settled_by,
    subterms,
)
from vyreir.formats.cuda.importer.host.statements import OutOfSteps, Statements
from vyreir.formats.cuda.importer.instances import launching_names
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.soundness import Soundness

_MOST_CASES = 256


def every_launch(
    mentions: Mentions, soundness: Soundness, wrappers: Sequence[Node]
) -> tuple[dict[Node, list[Met]], bool]:
    """By the definition of the kernel, and whether each run came to its end."""
    names = launching_names(mentions)
    host = Statements(mentions, soundness, names)
    holders = [each for each in mentions.unit.declarations if each.name in names]
    called = {name for each in holders for name in mentions.names_in(each.extent) - {each.name}}
    plain = (each for each in holders if not each.is_kernel and "Template" not in each.kind)
    functions = [each for holder in plain for each in functions_in(holder)]
    # Callers go first, since they know the arguments. Most stand after what they call.
    functions.reverse()
    functions.sort(key=lambda each: each.name in called)
    is_whole = True
    for each in (*functions, *wrappers):
        is_new = each.body and each not in host.entered
        if is_new and each.kind != "FunctionTemplate" and host.may_launch(each.extent):
            try:
                host.start(each)
            except (OutOfSteps, RecursionError, Refusal):
                is_whole = False
    cases = (case for met in host.met for case in islice(_cases(met), _MOST_CASES))
    in_order = sorted(cases, key=lambda each: each.at[1:])
    return grouped((each.kernel.definition, each) for each in in_order), is_whole


def _cases(met: Met) -> Iterator[Met]:
    """One for each kernel, and each block, that the launch may have."""
    known = settled_by(met.guards)
    kernel, *block = terms = list(map(Substitution(known), (met.kernel, *met.block)))
    choices = (e for term in terms for e in subterms(term) if isinstance(e, tuple) and e[0] == "?")
    # A test between two sizes, as in a `MIN` macro, gives no block that is worth telling apart.
    tests = (test for _, test, *arms in choices if any(map(_has_constant, arms)))
    if test := next((each for each in tests if each not in known), None):
        for guard in (test, apply("!", test)):
            yield from _cases(met._replace(guards=(*met.guards, guard))) if guard else ()
    elif isinstance(kernel, Function) and kernel.definition.is_kernel:
        # A launcher that is handed its kernel says little of which launch this is.
        at = met.at if met.at[:2] == kernel.named_at[:2] else kernel.named_at
        yield met._replace(at=at, kernel=kernel, block=tuple(block))


def _has_constant(term: object) -> bool:
    if isinstance(term, tuple):
        return term[0] == "?" and any(map(_has_constant, term[2:]))
    return isinstance(term, (int, Function))

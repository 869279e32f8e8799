"""
Runs a file's host code from its outermost functions, and gathers the launches that it meets.

A launch is `<<<…>>>`, `hipLaunchKernelGGL`, or `cudaLaunchKernel` and its variants. A function that
nothing calls has unknown arguments. Each arm of a branch knows its test, loops are run for a few
trips, and what a longer one changes is unknown. Assumed sizes must pass the host's assertions. A
block that is not constant is taken at its cap, as in `min(n, 512)`, or else at a usual size.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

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
from vyreir.formats.cuda.importer.instances import launching_names, numbers_of
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.soundness import Soundness
from vyreir.formats.host import Term

_MOST_CASES, _MOST_ARGUMENTS = 256, 8


class Walk(NamedTuple):
    met: dict[Node, list[Met]]
    """By the definition of the kernel, or by its template where that is all that is known."""
    is_whole: bool
    """Each run came to its end."""
    is_thinned: bool
    """Some launchers were passed over, as too many instances of one template."""


def every_launch(mentions: Mentions, soundness: Soundness, wrappers: Sequence[Node]) -> Walk:
    names = launching_names(mentions)
    host = Statements(mentions, soundness, names)
    holders = [each for each in mentions.unit.declarations if each.name in names]
    called = {name for each in holders for name in mentions.names_in(each.extent) - {each.name}}
    hosts = (each for each in holders if not each.is_kernel)
    every = [(each, holder) for holder in hosts for each in functions_in(holder)]
    functions = [e for e, holder in every if "Template" not in e.kind + holder.kind]
    # A template is run as it stands if clang made no whole instance of it.
    made = {each.body.extent for each in wrappers if each.body}
    patterns = [
        e for e, _ in every[::-1] if e not in functions and e.body and e.body.extent not in made
    ]
    # Callers go first, since they know the arguments. Most stand after what they call.
    functions.reverse()
    functions.sort(key=lambda each: each.name in called)
    is_whole = True
    for each in (*functions, *wrappers, *patterns):
        is_new = each.body and each not in host.entered
        if is_new and host.may_launch(each.extent) and not host.is_spare(each):
            try:
                host.start(each)
            except (OutOfSteps, RecursionError, Refusal):
                is_whole = False
            except (LookupError, ValueError, TypeError):
                # Clang leaves out any part of code that has errors, which must not cost the file.
                if not mentions.unit.errors:
                    raise
                is_whole = False
    cases = (case for met in host.met for case in _cases(met))
    in_order = sorted(cases, key=lambda each: each.at[1:])
    return Walk(grouped((e.kernel.definition, e) for e in in_order), is_whole, host.is_thinned)


def of_instance(launches: Sequence[Met], instance: Node) -> Iterator[Met]:
    """Those launches of its template, with open arguments, that may be launches of it."""
    for met in launches:
        pairs = zip(met.kernel.numbers, numbers_of(instance), strict=False)
        guards = [apply("==", *each) for each in pairs if None not in each]
        if 0 not in (*guards, *map(Substitution(settled_by(guards)), met.guards)):
            yield met._replace(guards=(*met.guards, *filter(None, guards)))


def _cases(met: Met) -> Iterator[Met]:
    """One for each kernel and block that the launch may have, and each of a few arguments."""
    for case in islice(_split(met, (met.kernel, *met.block)), _MOST_CASES):
        kernel, *block = map(Substitution(settled_by(case.guards)), (met.kernel, *met.block))
        if isinstance(kernel, Function) and kernel.definition.is_kernel:
            # A launcher that is handed its kernel says little of which launch this is.
            at = met.at if met.at[:2] == kernel.named_at[:2] else kernel.named_at
            case = case._replace(at=at, kernel=kernel, block=tuple(block))
            chosen = [
                e
                for e in met.arguments
                if isinstance(e, tuple) and all(map(_is_constant, _arms(e)))
            ]
            more = list(islice(_split(case, chosen), _MOST_ARGUMENTS + 1))
            yield from more if len(more) <= _MOST_ARGUMENTS else [case]


def _split(met: Met, terms: Sequence[Term]) -> Iterator[Met]:
    """By the tests with which the terms choose among constants."""
    known = settled_by(met.guards)
    terms = list(map(Substitution(known), terms))
    choices = (e for term in terms for e in subterms(term) if isinstance(e, tuple) and e[0] == "?")
    tests = (each[1] for each in choices if any(map(_is_constant, _arms(each))) and not _caps(each))
    if (test := next((each for each in tests if each not in known), None)) is None:
        yield met
        return
    for guard in filter(None, (test, apply("!", test))):
        if 0 not in map(Substitution(settled_by([guard])), met.guards):
            yield from _split(met._replace(guards=(*met.guards, guard)), terms)


def _arms(term: Term) -> list[Term]:
    is_choice = isinstance(term, tuple) and term[0] == "?"
    return [*_arms(term[2]), *_arms(term[3])] if is_choice else [term]


def _is_constant(term: Term) -> bool:
    return isinstance(term, (int, Function))


def _caps(choice: Term) -> bool:
    """As in `n < 256 ? n : 256`, which has one block that is worth auditing."""
    _, test, *arms = choice
    return isinstance(test, tuple) and test[0] in ("<", "<=", ">", ">=") and {*test[1:]} == {*arms}

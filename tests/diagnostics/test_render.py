"""How a message looks."""

import pytest

from vyreir.diagnostics import Source, VyreError, render
from vyreir.syntax.parser import parse


def shown(line):
    source = Source("a.vyre", f"vyre.kernel @k workgroup [1, 1, 1] {{\n{line}\n}}")
    with pytest.raises(VyreError) as caught:
        parse(source)
    return render(caught.value.diagnostics[0], {source.name: source}).splitlines()


def test_the_claim_the_line_the_caret_and_the_advice():
    assert shown("  vyre.barier") == [
        "a.vyre:2:3: error: unknown op 'vyre.barier'",
        "   2 |   vyre.barier",
        "     |   ^~~~~~~~~~~",
        "help: did you mean 'vyre.barrier'?",
    ]


def test_the_caret_allows_for_tabs_and_wide_characters():
    assert shown('\tvyre.trap "漢字", %x')[1:] == [
        '   2 |     vyre.trap "漢字", %x',
        "     |                       ^~",
    ]


def test_a_long_line_is_cut_around_the_caret():
    _, code, caret = shown(f'vyre.trap "{"x" * 5000}", %lost // {"y" * 5000}')
    assert len(code) < 140
    assert code[caret.index("^") :].startswith("%lost")


def test_control_characters_never_reach_the_terminal():
    assert all(line.isprintable() for line in shown('"\x1b[2J"() : () -> () // \x07'))


def test_what_is_missing_is_shown_on_the_line_that_stopped_short():
    assert shown("vyre.const 1 :\n\n\nvyre.fence")[0].startswith(
        "a.vyre:2:15: error: expected a type"
    )

"""Valid text prints back as itself, and damaged text gives a diagnostic, never a traceback."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.drafts import FLOATS, edge_values
from helpers.running import wrapped
from helpers.strategies import RACE_FREE, kernel_of, kernels, seeded
from helpers.support import (
    ROOT,
    TEXTBOOK,
)
from oracles import reference_scalars as plain
from vyreir.diagnostics import Source, VyreError, render
from vyreir.dialect.literals import float_to_bits
from vyreir.dialect.navigation import location_of, walk
from vyreir.dialect.ops import OP_NAMES
from vyreir.dialect.types import SCALARS
from vyreir.syntax.parser import parse
from vyreir.syntax.printer import print_module

AWKWARD = '"\\\n\r\t\0\x01 %@#{}<>a0é漢😀'
EVERY_OP = (ROOT / "filecheck/syntax/ops.vyre").read_text()
EVERY_ATTRIBUTE = (ROOT / "filecheck/syntax/attributes.vyre").read_text()


def reprinted(text, **options):
    return print_module(parse(Source("in.vyre", text)), **options)


def test_the_golden_has_every_op():
    assert {op.name for op in walk(parse(Source("ops", EVERY_OP)))} == OP_NAMES


@pytest.mark.parametrize("path", TEXTBOOK)
def test_a_textbook_kernel_prints_back_but_for_comments(path):
    text = path.read_text()
    assert reprinted(text) == re.sub(r"(?m)^ *//.*\n| *//.*", "", text)


@seeded(20)
@given(kernels(*RACE_FREE))
def test_printing_is_a_fixed_point_in_both_forms(text):
    module = parse(Source("in.vyre", text))
    printed = print_module(module)
    for generic in (False, True):
        again = parse(Source("again.vyre", print_module(module, generic=generic, debuginfo=True)))
        assert print_module(again) == printed
        assert again.is_structurally_equivalent(module)
        assert [*map(location_of, walk(again))] == [*map(location_of, walk(module))]


@pytest.mark.parametrize("type", FLOATS)
def test_floats_survive_bit_for_bit(type):
    random = Random(0)
    patterns = [random.getrandbits(plain.WIDTH[type]) for _ in range(400)]
    patterns += [*edge_values(type), plain.infinity(type) | 1]
    text = wrapped("\n".join(f"vyre.const {bits:#x} : {type}" for bits in patterns))
    constants = walk(kernel_of(reprinted(reprinted(text), generic=True)))
    assert [float_to_bits(op.number, SCALARS[type]) for op in constants] == patterns


@seeded(60)
@given(st.binary(max_size=20) | st.text(AWKWARD, max_size=20).map(str.encode))
def test_strings_survive_byte_for_byte(data):
    spelled = "".join(f"\\{byte:02x}" for byte in data)
    printed = reprinted(wrapped(f'vyre.fence {{s = "{spelled}"}}'))
    kept = walk(kernel_of(printed))[0].attributes["s"].data
    assert printed.isascii()
    assert (kept.encode() if isinstance(kept, str) else kept) == data


@pytest.mark.parametrize("names", [("a_1", "a", "a"), ("a", "a_1", "a"), ("0", "x-y", "$._0")])
def test_names_are_kept(names):
    first, second, third = names
    text = wrapped(
        f"%p = vyre.const true : i1\nvyre.if %p {{\n%{third} = vyre.lane_id\n}}\n"
        f"%{first} = vyre.lane_id\n%{second} = vyre.not %{first} : ui32"
    )
    assert reprinted(text).split() == text.split()


TOKENS = [
    re.findall(r'"[^"\n]*"|[%@#^]?[\w.$-]+|\s+|.', reprinted(text, generic=generic))
    for text in (*EVERY_OP.split("\n\n")[1:], EVERY_ATTRIBUTE)
    for generic in (False, True)
]


@seeded(300)
@given(st.sampled_from(TOKENS), st.randoms(use_true_random=False), st.text(AWKWARD, max_size=3))
def test_damaged_text_gives_a_located_message(tokens, random, junk):
    tokens = list(tokens)
    for _ in range(random.randint(1, 2)):
        at = random.randrange(len(tokens))
        alike = [token for token in tokens if token[:1] == tokens[at][:1]]
        tokens[at] = random.choice(["", junk, random.choice(tokens), random.choice(alike)])
    try:
        source = Source("in.vyre", "".join(tokens))
        printed = print_module(parse(source))
    except VyreError as error:
        for diagnostic in error.diagnostics:
            assert re.match(r"in\.vyre:\d+:\d+: error: ", render(diagnostic, {}))
            assert not re.search(r"\b(LPAR|RPAR|[LR]BRACE|[LR]SQB|COLON|COMMA|WORD)\b", str(error))
    else:
        assert reprinted(printed) == printed


def test_threads_may_parse_at_once():
    texts = [path.read_text() for path in TEXTBOOK]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(reprinted, texts))
    finally:
        sys.setswitchinterval(interval)
    assert together == list(map(reprinted, texts))


def test_the_manual_has_every_op():
    manual = (ROOT / "docs/language.md").read_text(encoding="utf-8")
    prose = re.sub(r"(?s)```.*?```", "", manual)
    assert set(re.findall(r"(?<=[` ])vyre\.\w+", prose)) == OP_NAMES

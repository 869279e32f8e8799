"""What `--load` makes of a pass that is written in a hurry."""

import pytest

from helpers.commands import vyre
from helpers.support import EXAMPLES

PASSES = """
from dataclasses import dataclass
from vyreir import KernelPass

@dataclass(frozen=True)
class Silent(KernelPass):
    name = "silent"
    def run(self, kernel, context): pass

class Plain(KernelPass):
    "Say nothing."
    name = "a-name-that-fills-the-column"
    most_ways: int = 1
    def run(self, kernel, context): pass
"""


@pytest.fixture
def passes(tmp_path):
    (tmp_path / "mine.py").write_text(PASSES)
    return tmp_path / "mine.py"


def test_a_pass_is_listed_with_its_own_docstring_or_none(passes):
    listed = vyre("opt", "--load", passes, "--list-passes").out.splitlines()
    assert listed[-2:] == ["silent", "a-name-that-fills-the-column Say nothing."]


def test_a_field_is_no_option_without_the_decorator(passes):
    pipeline = "a-name-that-fills-the-column{most-ways=2}"
    done = vyre("opt", "--load", passes, "-p", pipeline, EXAMPLES / "transpose.vyre")
    assert done.status == 2 and "help: put @dataclass(frozen=True) on Plain" in done.err

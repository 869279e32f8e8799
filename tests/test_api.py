"""
The names and flags that the docs show keep working. Whatever they do not show may change.

public.txt lists them. After documenting another, refresh it with `python tests/test_api.py`.
What a release's docs showed is kept with that release's files, and is never refreshed.
"""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest
from xdsl.ir import Operation
from xdsl.passes import ModulePass

import vyreir
from helpers.support import DATA, EXAMPLES, ROOT
from vyreir.cli.driver import make_parser
from vyreir.dialect.ops import OP_NAMES
from vyreir.transforms.registry import PASSES, pass_class

PINNED = Path(__file__).with_name("public.txt")
OPS = [name for name in dir(vyreir.ops) if not name.startswith("_")]
COMMANDS = ("opt", "audit", "run", "translate", "golden")
SAMPLES = (vyreir.type_named("f32"), vyreir.VyreError())
PAGE = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("python-api", "extending"))
PAGE += vyreir.ops.__doc__.replace("\n  ", " ")


def signature(function):
    """Without annotations, which may be spelled anew with no change of meaning."""
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(inspect.Signature([each for each in bare if each.name != "self"]))


def shown(name):
    """The members that are named in a class's table row, or in its item in `help(vyreir.ops)`."""
    if name == "Builder":
        # "It has a method for each op of the language."
        ops = {each.removeprefix("vyre.") for each in OP_NAMES} | {"apply", "id"}
        return {each for each in dir(vyreir.Builder) if each.rstrip("_") in ops}
    rows = re.findall(rf"(?m)^(?:\|[^|\n]*|- [^:\n]*)`{name}[`(].*", PAGE)
    return set(re.findall(r"`([a-z]\w*)(?:\([^`]*\))?`", "".join(rows)))


def members(cls):
    fields = (name for base in cls.__mro__ for name in vars(base).get("__annotations__", ()))
    return {*dir(cls), *fields, *(n for each in SAMPLES if type(each) is cls for n in vars(each))}


def described(name, cls, public):
    """Its public bases, what it adds to them, and as `*.member` what is shown of its parts."""
    bases = [base for base in cls.__mro__[1:] if base in public or base in (ModulePass, Exception)]
    yield f"class {name}({bases[0].__name__})" if bases else f"class {name}"
    if f"| `{name}(" in PAGE:
        yield f"  __init__{signature(cls)}"
    wanted = shown(cls.__name__).difference(*map(members, set(bases) & set(public)))
    for each in sorted(wanted & members(cls)):
        member = getattr(cls, each, None)
        yield f"  {each}{signature(member) if inspect.isroutine(member) else ''}"
    parts = [part for part in records_in(cls, []) if part not in public]
    for each in sorted(wanted - members(cls)):
        if any(each in members(part) for part in parts):
            yield f"  *.{each}"


def records_in(type, found):
    """The results that a caller reaches through the fields of this one."""
    is_record = dataclasses.is_dataclass(type) or hasattr(type, "_fields")
    if is_record and type not in found and not issubclass(type, Operation):
        found.append(type)
        for each in (*type.__bases__, *get_type_hints(type).values()):
            records_in(each, found)
    for each in get_args(type):
        records_in(each, found)
    return found


def public_names():
    named = {name: getattr(vyreir, name) for name in vyreir.__all__ if name != "ops"}
    named |= {f"ops.{name}": getattr(vyreir.ops, name) for name in OPS}
    classes = [value for value in named.values() if inspect.isclass(value)]
    for name, value in named.items():
        yield from (
            described(name, value, classes) if value in classes else [name + signature(value)]
        )


def public_flags():
    for command in COMMANDS:
        for flag in make_parser(command)._actions:
            words = [f"vyre-{command}", *(flag.option_strings or [f"{flag.dest} {flag.nargs}"])]
            if flag.nargs != 0 and flag.option_strings:
                words.append("|".join(flag.choices) if flag.choices else flag.metavar)
                words.append(f"(default {flag.default})")
            yield " ".join(words)
    for name in PASSES:
        yield f"pass {name}{signature(pass_class(name))}"


def public():
    return "".join(f"{line}\n" for line in (*public_names(), *public_flags()))


def test_the_public_names_and_flags_are_the_pinned_ones():
    assert public() == PINNED.read_text()


def promises(listing):
    """Each thing in a listing that a caller may rely on. Defaults may move into the settings."""
    for line in listing.splitlines():
        if line.startswith("vyre-"):
            command, *words = line.partition(" (default")[0].split()
            flags = [word for word in words if word.startswith("-")]
            choices = words[-1].split("|") if "|" in words[-1] else []
            yield from ((command, flag, each) for flag in flags for each in ("", *choices))
            continue
        name, _, rest = line.partition("(")
        if not line.startswith(" "):
            owner = name
        yield owner, name
        by_place, _, by_name = re.sub(r"=(\(\)|[^,)]*)", "", rest).rstrip(")").partition("*, ")
        by_place, by_name = (re.findall(r"[\w*]+", each) for each in (by_place, by_name))
        yield from ((owner, name, *each) for each in enumerate(by_place))
        yield from ((owner, name, each) for each in (*by_place, *by_name))


def test_all_that_the_release_showed_is_still_shown():
    released = (DATA / "release_0.1/public.txt").read_text()
    assert set(promises(released)) - set(promises(public())) == set()


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ("f(a, *, b=1)", "f(a, c=(), *, d=None, b=None)", True),
        ("f(a, b)", "f(b, a)", False),
        ("f(a, *, b=1)", "f(a, *, c=1)", False),
        ("class A\n  x\nclass B", "class A\nclass B\n  x", False),
        ("vyre-opt --to a|b (default a)", "vyre-opt -t --to a|c|b (default None)", True),
        ("vyre-opt --to a|b (default a)", "vyre-opt --to a|c (default a)", False),
        ("vyre-opt -p --pass P (default [])", "vyre-opt --pass P (default [])", False),
    ],
)
def test_a_listing_may_only_grow(old, new, is_kept):
    assert (set(promises(old)) <= set(promises(new))) == is_kept


def test_every_public_name_is_documented():
    for name in vyreir.__all__:
        value = getattr(vyreir, name)
        assert re.search(rf"`{name}\b", PAGE)
        if inspect.isfunction(value):
            assert f"`{name}{re.sub(r'=(?:[^,()]|[(][)])+', '', signature(value))}`" in PAGE
    with pytest.raises(AttributeError):
        _ = vyreir.nothing


def test_every_op_class_is_listed_and_has_the_members_named_there():
    for name in OPS:
        assert re.search(rf"`(ops\.)?{name}\b", PAGE), name
        if inspect.isclass(cls := getattr(vyreir.ops, name)):
            assert shown(name) <= members(cls), name


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_documented(command):
    pages = "".join(path.read_text() for path in ROOT.glob("docs/*.md"))
    for flag in make_parser(command)._actions:
        spellings = "|".join(flag.option_strings)
        assert re.search(rf"`(?:vyre-\w+ )?(?:{spellings})\b", pages), spellings


def test_a_run_takes_arguments_and_leaves_the_module_and_inputs_alone():
    module = vyreir.load(EXAMPLES / "transpose_naive.vyre")
    text, matrix = vyreir.print_module(module), np.arange(1024, dtype=np.float32).reshape(32, 32)
    result = vyreir.run(module, {"src": matrix}, args={"n": 32}, grid=[1], counters=True)
    assert np.array_equal(result.outputs["dst"].reshape(32, 32), matrix.T)
    assert np.array_equal(matrix.ravel(), np.arange(1024))
    assert vyreir.print_module(module) == text
    assert set(result.counters) <= set(module.walk())
    assert [each.sectors for each in result.counters.values()] == [1024, 128]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda module: vyreir.parse("", format="cuad"), "did you mean 'cuda'"),
        (lambda module: vyreir.translate(module, "ptx"), "unknown format 'ptx'"),
        (lambda module: vyreir.run_passes(module, "bank-pad{budget=-1}"), "cannot be negative"),
        (lambda module: vyreir.audit(module, target="sm90"), "did you mean 'sm_90'"),
        (lambda module: vyreir.run(module, args={"n": -1}), "does not fit in ui32"),
        (lambda module: vyreir.run(module, grid=[1, 1, 1, 1]), "1 to 3 whole sizes"),
        (lambda module: vyreir.run(module, grid=[1.5]), "1 to 3 whole sizes"),
        (lambda module: vyreir.run(module, seed=-1), "seed cannot be negative"),
        (lambda module: vyreir.audit(module, const_budget=-1), "const_budget cannot be negative"),
        (lambda module: vyreir.type_named("i32"), "unknown type 'i32'"),
        (lambda module: vyreir.type_named("f64", 4), "no vector of 4 f64"),
        (lambda module: vyreir.run(module, max_steps=1), "step limit of 1"),
    ],
)
def test_bad_arguments_raise_our_error(call, message):
    with pytest.raises(vyreir.VyreError, match=message):
        call(vyreir.load(EXAMPLES / "transpose_naive.vyre"))


def test_one_string_is_not_taken_for_a_list_of_letters():
    with pytest.raises(TypeError, match="defines takes a list"):
        vyreir.load(EXAMPLES / "transpose.vyre", defines="DEBUG")


@pytest.mark.parametrize(
    "call",
    [
        vyreir.audit,
        vyreir.run,
        lambda module: vyreir.translate(module, "cuda"),
        lambda module: vyreir.run_passes(module, "cse"),
    ],
)
def test_a_module_that_was_built_wrong_is_refused(call):
    module = vyreir.parse("vyre.kernel @k workgroup [1, 1, 1] {}")
    build = vyreir.Builder(module.body.block.first_op.block)
    build.apply("add", build.const(1), build.const(1, vyreir.type_named("f32")))
    with pytest.raises(vyreir.VyreError, match=r"\Aerror: the operand has type f32"):
        call(module)


def test_warnings_reach_the_caller():
    said = []
    text = 'vyre.kernel @k workgroup [1, 1, 1] attributes {in_bound} { %n = vyre.param "n" : ui32 }'
    vyreir.translate(vyreir.parse(text, report=said.append), "descriptor", report=said.append)
    misspelt, caveat = said
    assert misspelt.help == "did you mean 'in_bounds'?" and "becomes a Uniform" in caveat.message


def test_a_check_notices_a_pass_that_renames_the_kernel():
    from xdsl.dialects.builtin import StringAttr

    class Rename(vyreir.KernelPass):
        name = "rename"

        def run(self, kernel, context):
            kernel.sym_name = StringAttr("other")

    with pytest.raises(vyreir.VyreError, match="not checked: 'rename' added, removed or renamed"):
        vyreir.run_passes(vyreir.load(EXAMPLES / "particles.vyre"), Rename(), check=True)


def test_reading_and_printing_need_no_numpy():
    code = "import sys, vyreir; vyreir.print_module(vyreir.load(sys.argv[1])); print(*sys.modules)"
    command = [sys.executable, "-c", code, EXAMPLES / "transpose.vyre"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "lark" in modules
    assert "numpy" not in modules


if __name__ == "__main__":
    PINNED.write_text(public())

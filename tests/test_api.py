"""The public names and flags. Released ones may be added to, and never taken away or changed."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import vyreir
from support import EXAMPLES, ROOT
from vyreir.cli.driver import make_parser
from vyreir.transforms.registry import PASSES, pass_class

FUNCTIONS = {
    "parse": "text * name format",
    "load": "path * format kernel grid block args include_dirs defines shared_bytes report",
    "print_module": "module * generic debuginfo",
    "translate": "module to * target",
    "run_passes": "module passes * target check",
    "audit": "module * target const_budget shared_budget",
    "run": "module inputs * args grid target seed sanitize counters max_steps max_memory",
    "apply_once": "pattern kernel *",
    "type_of": "value *",
}
RECORDS = {
    "Diagnostic": "severity message location help notes",
    "Location": "file line column",
    "RunResult": "outputs findings counters",
}
OTHERS = ["Builder", "KernelPass", "PassContext", "Report", "VyreError", "ops"]
COMMON_FLAGS = (
    "-h --help -o --output --from --kernel --grid --block --arg --target --version"
    " -I -D --shared-bytes"
)
FLAGS = {
    "opt": "-p --pass --load --check --remarks --list-passes --print-op-generic --print-debuginfo"
    " --print-between-passes --split-input-file --verify-diagnostics --timing",
    "audit": "--format --fail-on --ignore --diff -j --jobs --const-budget --shared-budget",
    "run": "--in --out --seed --counters --against --device --time --no-sanitize --max-steps"
    " --max-memory",
    "translate": "--to",
}
PASS_OPTIONS = {
    "bank-pad": "strategy banks budget",
    **dict.fromkeys(["const-promote", "shared-promote"], "budget"),
    **dict.fromkeys(["vec-pack", "canonicalize", "cse", "dce", "licm", "optimize-memory"], ""),
    **dict.fromkeys(["analyze-bank-conflict", "analyze-coalesce", "analyze-vec-pack"], ""),
    **dict.fromkeys(["analyze-const-promote", "analyze-shared-promote"], "budget"),
}


def test_the_public_names_exist_and_are_documented():
    assert sorted(vyreir.__all__) == sorted([*FUNCTIONS, *RECORDS, *OTHERS])
    page = (ROOT / "docs/python-api.md").read_text()
    for name in vyreir.__all__:
        assert getattr(vyreir, name) is not None
        assert f"`{name}" in page
    with pytest.raises(AttributeError):
        _ = vyreir.nothing


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signatures(name):
    parameters = inspect.signature(getattr(vyreir, name)).parameters.values()
    named = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    placed = [each.name for each in parameters if each.name not in named]
    assert " ".join([*placed, "*", *named]) == FUNCTIONS[name]


@pytest.mark.parametrize("name", RECORDS)
def test_fields(name):
    assert " ".join(getattr(vyreir, name)._fields) == RECORDS[name]


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    found = make_parser(command)._option_string_actions
    assert set(found) == {*COMMON_FLAGS.split(), *FLAGS[command].split()}


def test_passes_and_their_options():
    found = {name: set(inspect.signature(pass_class(name)).parameters) for name in PASSES}
    assert found == {name: {"target", *own.split()} for name, own in PASS_OPTIONS.items()}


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
        (lambda module: vyreir.run(module, grid=[1, 1, 1, 1]), "1 to 3 sizes"),
        (lambda module: vyreir.run(module, max_steps=1), "step limit of 1"),
    ],
)
def test_bad_arguments_raise_our_error(call, message):
    with pytest.raises(vyreir.VyreError, match=message):
        call(vyreir.load(EXAMPLES / "transpose_naive.vyre"))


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

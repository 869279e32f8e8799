"""
The checks. The original runs on the engine under its sanitizers, and all else must agree with it.

The plain interpreter runs the kernel that the pipeline leaves, a thread at a time, so it and the
engine also check each other. It knows no tensor or opaque op, and does not record volatile
accesses: for those the engine runs the new kernel too. That kernel then goes out to each format and
back, through mlir-opt's verifier and folder, and through g++.
"""

import multiprocessing
import os
import re
import signal
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from helpers.strategies import kernel_of
from helpers.support import command, program
from oracles import mock_gpu
from oracles.reference import Reference
from soak.cases import Case
from vyreir import formats
from vyreir.devices import run_on
from vyreir.diagnostics import Source, VyreError
from vyreir.dialect.navigation import only_kernel, walk
from vyreir.dialect.semantics import storage_dtype
from vyreir.dialect.verifier import verify_kernel
from vyreir.execution import check
from vyreir.execution.compare import first_difference
from vyreir.execution.interpreter import RunOptions, run
from vyreir.execution.launch import Launch, set_launch
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import get_target
from vyreir.syntax.printer import print_kernel
from vyreir.transforms.base import PassContext, target_of
from vyreir.transforms.registry import PassRegistry

WRONG = "another result"
_MOST_SECONDS = 30
_FEATURES = {
    "volatile accesses": "volatile",
    "opaque ops": "vyre.opaque",
    "tensor-core ops": "vyre.mma",
    "early exits": "vyre.return",
    "atomics": "vyre.atomic",
    "subgroup ops": "vyre.shuffle",
    "buffers that may alias": "may_alias",
}


class Failure(NamedTuple):
    case: Case
    leg: str
    kind: str
    """What a smaller case must still show."""
    detail: str


class _Skip(Exception):
    pass


class _Wrong(Exception):
    pass


def failures_in(cases, tally):
    """The outside programs start once for all the cases."""
    failures, waiting = [], {"mlir-opt": [], "g++": []}
    for case in cases:
        trial = _Trial(case, tally, failures)
        tally["kernels",] += 1
        if not trial.rewritten():
            continue
        for leg in case.legs:
            with trial.leg(leg, is_whole=leg not in waiting):
                if leg in waiting:
                    waiting[leg].append((trial, trial.for_outside(leg)))
                else:
                    trial.out_and_back(leg)
    for leg, together in (("mlir-opt", _folded), ("g++", _compiled)):
        with tally.timing(leg):
            answers = _answers(together, waiting[leg])
        for (trial, _), answer in zip(waiting[leg], answers, strict=True):
            with trial.leg(leg):
                if isinstance(answer, Exception):
                    raise _Wrong("refused or faulted", str(answer))
                trial.read_back(answer, "mlir") if leg == "mlir-opt" else trial.agrees(answer)
    return failures


class _Trial:
    def __init__(self, case, tally, failures):
        self.case, self.tally, self.failures = case, tally, failures
        self.target, self.is_sound = get_target(case.target), True

    @contextmanager
    def leg(self, name, is_whole=True):
        self.is_sound = False
        try:
            with self.tally.timing(name), _time_limit():
                yield
        except _Skip as why:
            self.tally["skipped", name, str(why)] += 1
        except Exception as error:
            crash = type(error).__name__, traceback.format_exc(-3)
            self.failures.append(
                Failure(self.case, name, *(error.args if isinstance(error, _Wrong) else crash))
            )
            self.tally["failed", name] += 1
        else:
            self.tally["agreed", name] += is_whole
            self.is_sound = True

    def rewritten(self):
        steps = {"launch": self._run_original, "passes": self._run_passes}
        steps |= {"plain interpreter": self._by_reference, "engine": self._by_engine}
        for name, step in steps.items():
            failed = len(self.failures)
            with self.leg(name):
                step()
            if len(self.failures) > failed or (name == "launch" and not self.is_sound):
                return False
        return True

    def _run_original(self):
        case, kernel = self.case, self.case.kernel()
        typical = kernel.grid_size, {each.label.data: each.typical for each in kernel.params}
        recipe = check._RECIPES[case.recipe]
        check._launched(kernel, kernel, recipe)
        self.original = check._attempt(kernel, self.target, recipe, case.seed)
        if isinstance(self.original, check._Discard):
            raise _Skip(f"the original {self.original.reason}")
        # The passes see the typical launch, and must be right on this one too.
        self.kernel, self.launch = set_launch(kernel, *typical), self.original.launch
        self.declared = check._declarations(kernel)
        self.tally["with", "shapes"] += kernel.has_shapes
        for feature, sign in _FEATURES.items():
            self.tally["with", feature] += sign in case.text

    def _run_passes(self):
        for each in map(_pass, self.case.pipeline):
            context = PassContext(target_of(each, self.target, as_written=False))
            self.tally["ran", each.name] += 1
            self.tally["fired", each.name] += bool(each.run(self.kernel, context))
        verify_kernel(self.kernel)
        if what := check._changed(self.declared, self.kernel):
            raise _Wrong(WRONG, f"{what} has changed")
        self.is_plain = not {"vyre.opaque", *_TENSOR_OPS} & {op.name for op in walk(self.kernel)}

    def _by_reference(self):
        if not self.is_plain:
            raise _Skip("tensor or opaque ops, which the engine checks")
        found = Reference(self.kernel, self.launch, self.target.lanes).outputs
        self.agrees({name: np.frombuffer(data, np.uint8) for name, data in found.items()})

    def _by_engine(self):
        was = self.original
        if self.is_plain and not (was.volatile or was.stand_ins.seen):
            raise _Skip("the plain interpreter has checked all")
        by_thread = was.stand_ins.by_thread
        now = check._run(self.kernel, self.launch, self.target, check._ROOMY, by_thread)
        self.agrees(now.result.outputs)
        if errors := [each.diagnostic.message for each in now.result.findings if each.is_error]:
            raise _Wrong(WRONG, errors[0])
        if (now.volatile, now.stand_ins.seen) != (was.volatile, was.stand_ins.seen):
            raise _Wrong(WRONG, "other volatile accesses, or other data for an opaque op")

    def agrees(self, outputs):
        expected = self.original.result.outputs
        if lost := expected.keys() - outputs.keys():
            raise _Wrong(WRONG, f"no buffer {min(lost)}")
        if difference := first_difference(expected, outputs, "{} in the original, and {}".format):
            raise _Wrong(WRONG, difference)

    def out_and_back(self, format):
        if format != "vyre":
            self.read_back(self._written(format), format)
            return
        back = kernel_of(print_kernel(self.kernel))
        if not back.parent_op().is_structurally_equivalent(self.kernel.parent_op()):
            raise _Wrong(WRONG, "its text is read as other ops")

    def for_outside(self, leg):
        if leg == "mlir-opt":
            return self._written("mlir")
        if "vyre.mma" in self.case.text:
            raise _Skip("the mock GPU has no tensor cores")
        return self._written("cuda")

    def _written(self, format):
        arrays = [*map(id, self.launch.buffers.values())]
        if format == "descriptor" and len({*arrays}) < len(arrays):
            raise _Skip("two bindings share an array, which its writer warns against")
        try:
            return formats.write(self.kernel.parent_op(), format, self.target)
        except VyreError as refusal:
            raise _Skip(f"not written: {_gist(refusal)}") from None

    def read_back(self, text, format):
        options = ReadOptions(block=self.kernel.workgroup_size, target=self.target.name)
        options = options._replace(grid=self.launch.grid)
        try:
            module = formats.read(Source("back", text), format, options, lambda note: None)
        except VyreError as refusal:
            if format != "cuda":
                raise
            raise _Skip(f"not read: {_gist(refusal)}") from None
        twin = only_kernel(module)
        # CUDA takes the length of a `?` buffer as a parameter, and a descriptor has only buffers.
        _, args, buffers = self.launch
        args = args | {f"{name}_length": len(array) for name, array in buffers.items()}
        buffers = buffers | {name: np.array([value], np.uint32) for name, value in args.items()}
        given = {
            each.label.data: buffers[each.label.data].view(storage_dtype(each.buffer.element))
            for each in twin.bindings
            if each.is_external
        }
        given |= {name: buffers[name] for name in given if given[name].dtype == buffers[name].dtype}
        launch = Launch(self.launch.grid, args, given)
        # A buffer that is never written may come back as read-only.
        self.agrees(given | run(twin, launch, self.target, RunOptions(sanitize=False)).outputs)


_TENSOR_OPS = [
    f"vyre.{name}"
    for name in ("mma", "ldmatrix", "stmatrix", "fragment_load", "fragment_store", "async_copy")
]


@cache
def _pass(text):
    [found] = PassRegistry().parse(text)
    return found


def _gist(refusal):
    """The reason without its names, so that like reasons are counted together."""
    message = refusal.diagnostics[0].message.rpartition("': ")[2]
    return re.sub(r"'[^']*'|\b(?:[su]i|b?f)\d+\b|\b\d+\b", "…", message)


@contextmanager
def _time_limit():
    def expire(*_):
        raise TimeoutError(f"no end after {_MOST_SECONDS} s of CPU")

    signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _answers(together, waiting):
    """One answer for each. A batch that fails is halved, until the error belongs to one kernel."""
    try:
        return together(waiting) if waiting else []
    except Exception as error:
        if (half := len(waiting) // 2) == 0:
            return [error]
        return _answers(together, waiting[:half]) + _answers(together, waiting[half:])


def _folded(waiting):
    marker = "\n// -----\n"
    flags = "--split-input-file", "--canonicalize", "--cse", "--mlir-print-op-generic"
    done = command("mlir-opt", *flags, stdin=marker.join(text for _, text in waiting))
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout.split(marker)


_for_child = []


def _compiled(waiting):
    """In a child, since wrong C++ may crash the process that calls it."""
    program("g++")
    mock_gpu.driver()
    _for_child[:] = [trial for trial, _ in waiting]
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_run_on_the_mock).result()


def _run_on_the_mock():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryFile("w+") as errors:
        os.dup2(errors.fileno(), 2)
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
        mock_gpu.install(patch)
        mock_gpu.share_one_file(patch, [each.kernel for each in _for_child], _for_child[0].target)
        found = [run_on("cuda", t.kernel, t.launch, t.target).outputs for t in _for_child]
        errors.seek(0)
        assert not (undefined := errors.read()), undefined[:2000]
        return found

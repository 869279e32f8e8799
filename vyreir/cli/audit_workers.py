"""
Shares the files of `vyre-audit` among processes, so that one that fails costs only its own report.

The standard library's pools will not do: they break, or hang, when one worker dies.
"""

from __future__ import annotations

import gc
import os
import signal
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from vyreir.cli.audit_inputs import Input
from vyreir.cli.audit_job import Job, Outcome
from vyreir.cli.destinations import WouldOverwrite
from vyreir.cli.interrupts import ctrl_c_put_off
from vyreir.diagnostics import Diagnostic, Location
from vyreir.diagnostics.limits import within
from vyreir.dialect.kernel_names import template_name
from vyreir.formats.cuda.includers import HEADERS

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

FILE_SECONDS = 300
FILE_MEBIBYTES = 4096
# Windows can wait for no more.
_MOST_PROCESSES = 61
_ALONE = "audit this file alone, where it has no such limit"


def run_jobs(job: Job, inputs: Sequence[Input], processes: int) -> Iterator[Outcome]:
    """
    An outcome for each input, in one order however many processes share the work. Headers come
    last, and one that another input included gives nothing: it was read there, with its launches.
    """
    if len(inputs) == 1 and not job.is_one_of_many:
        yield (outcome := job.run(inputs[0]))
        yield from map(job.run, _never_launched([outcome]))
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = _Pool(job, min(processes or cores or 1, _MOST_PROCESSES))
    done: list[Outcome] = []

    def run(some: Sequence[Input]) -> Iterator[Outcome]:
        for outcome in pool.run(some):
            done.append(outcome)
            yield outcome

    try:
        yield from run([each for each in inputs if not _is_header(each)])
        included = {os.path.realpath(path) for each in done for path in each.included}
        headers = list(filter(_is_header, inputs))
        left = [each for each in headers if os.path.realpath(each.path) not in included]
        yield from (Outcome() for _ in range(len(headers) - len(left)))
        yield from run(left)
        yield from run(_never_launched(done))
    finally:
        pool.close()


def _never_launched(outcomes: Sequence[Outcome]) -> list[Input]:
    """A header's kernel that no file launches is audited with the first that includes it."""
    seen = {kernel.location for each in outcomes for kernel in each.kernels}
    refused = {template_name(e.kernel) for each in outcomes for e in each.diagnostics if e.kernel}
    inputs = []
    for outcome in outcomes:
        notes = [
            e for e in outcome.unlaunched if e.location not in seen and e.kernel not in refused
        ]
        seen.update(each.location for each in notes)
        if notes and outcome.source and os.path.isfile(outcome.source.name):
            names = tuple(dict.fromkeys(str(each.kernel) for each in notes))
            inputs.append(Input(outcome.source.name, named=False, kernels=names))
    return inputs


def _is_header(input: Input) -> bool:
    return input.path.lower().endswith(HEADERS)


class _Task(NamedTuple):
    input: Input
    may_die: bool
    """The first try runs clang unguarded, in half the time. A second says what went wrong."""


class _Pool:
    def __init__(self, job: Job, size: int) -> None:
        self._job, self._size = job, size
        self._workers: dict[Any, Any] = {}
        """Each process, by this end of its pipe."""

    def run(self, inputs: Sequence[Input]) -> Iterator[Outcome]:
        from multiprocessing.connection import wait

        # Workers have no standard input, and a pipe cannot be read a second time.
        own = (each for each in inputs if each.path != "-")
        waiting = deque(_Task(e, os.name == "posix" and os.path.isfile(e.path)) for e in own)
        busy: dict[Any, _Task] = {}
        done: dict[str, Outcome] = {}
        for input in inputs:
            while input.path != "-" and input.path not in done:
                while waiting and len(busy) < self._size:
                    pipe = next((e for e in self._workers if e not in busy), None) or self._start()
                    busy[pipe] = waiting.popleft()
                    # If the worker is dead, the wait for its answer shows it.
                    with suppress(OSError):
                        pipe.send(busy[pipe])
                for pipe in wait(busy):
                    task = busy.pop(pipe)
                    if outcome := self._answer(pipe, task):
                        done[task.input.path] = outcome
                    else:
                        waiting.appendleft(task._replace(may_die=False))
            yield self._job.run(input) if input.path == "-" else done.pop(input.path)

    def _start(self) -> Any:
        from multiprocessing import Pipe, Process

        ours, theirs = Pipe()
        # A worker must not be interrupted before it can ignore Ctrl-C.
        with ctrl_c_put_off(), theirs:
            worker = self._workers[ours] = Process(target=_serve, args=(self._job, theirs))
            worker.start()
        return ours

    def _answer(self, pipe: Any, task: _Task) -> Outcome | None:
        """None if the file should be tried again."""
        try:
            answer: Outcome | WouldOverwrite = pipe.recv()
        except (EOFError, OSError):
            worker = self._workers.pop(pipe)
            worker.join()
            if os.name == "posix" and worker.exitcode == -signal.SIGVTALRM:
                message = f"the audit needs more than the limit of {FILE_SECONDS} seconds"
                return _failure(task.input.path, message, _ALONE)
            message = "the audit of this file crashed, perhaps for want of memory"
            return None if task.may_die else _failure(task.input.path, message)
        if isinstance(answer, WouldOverwrite):
            raise answer
        return answer

    def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
            worker.join()


def _failure(path: str, message: str, advice: str | None = None) -> Outcome:
    return Outcome(diagnostics=[Diagnostic("error", message, Location(path), advice)])


def _serve(job: Job, pipe: Connection) -> None:
    """Ctrl-C is the parent's to handle. If the parent is killed, its workers follow."""
    from multiprocessing import parent_process
    from threading import Thread

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=follow_parent, daemon=True).start()
    gc.freeze()
    # What outlives one collection is mostly the syntax tree, which stays until its file is done.
    gc.set_threshold(500_000, 100, 100)
    with suppress(EOFError, OSError):
        for input, may_die in iter(pipe.recv, None):
            try:
                with within(FILE_MEBIBYTES, VIRTUAL=FILE_SECONDS):
                    outcome = job._replace(read=job.read._replace(may_die=may_die)).run(input)
                pipe.send(outcome)
            except WouldOverwrite as refusal:
                pipe.send(refusal)
            except Exception as error:
                fault = traceback.format_exception_only(error)[-1].strip()
                advice = "this is a bug: audit the file alone to see where"
                pipe.send(_failure(input.path, f"the audit of this file crashed: {fault}", advice))
            # Python does not know how much memory a dead syntax tree holds.
            gc.collect()
            gc.freeze()

"""Read GPU kernels, run passes over them, and print the result as .vyre text."""

from __future__ import annotations

import argparse
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from vyreir import formats
from vyreir.cli.console import Console
from vyreir.cli.driver import SUCCESS
from vyreir.cli.flags import Parser, UsageError, add_input_argument, read_options
from vyreir.diagnostics import Diagnostic, Reporter, Source, VyreError
from vyreir.diagnostics.source import SPLIT_MARKER
from vyreir.hardware.targets import get_target
from vyreir.syntax.printer import print_module

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

_MARKER = re.compile(rf"(?m)^[ \t]*{SPLIT_MARKER}[ \t]*$")


def add_arguments(parser: Parser) -> None:
    add_input_argument(parser)
    add = parser.add_argument
    add(
        "-p",
        "--pass",
        dest="passes",
        action="append",
        default=[],
        metavar="PIPELINE",
        help="passes to run, as in 'cse,bank-pad{budget=16384}'; may be repeated",
    )
    add(
        "--load", action="append", default=[], metavar="FILE.py", help="add the passes defined here"
    )
    for flag, meaning in {
        "--check": "run each kernel before and after each pass, and compare",
        "--remarks": "say what each pass did, or why it declined",
        "--list-passes": "list the passes with their options",
        "--print-op-generic": "print MLIR's generic form",
        "--print-debuginfo": "print locations",
        "--print-between-passes": "print the IR after each pass, on standard error",
        "--split-input-file": f"treat each part between '{SPLIT_MARKER}' lines as an input",
        "--verify-diagnostics": "match messages against expected-error comments",
        "--timing": "print the CPU time of each step, on standard error",
    }.items():
        add(flag, action="store_true", help=meaning)


def main(args: argparse.Namespace, console: Console) -> int:
    passes: list[ModulePass] = []
    if args.passes or args.load or args.list_passes:
        from vyreir.transforms.registry import PassRegistry

        registry = PassRegistry(args.load)
        if args.list_passes:
            console.write(registry.describe(), args.output)
            return SUCCESS
        try:
            passes = [each for pipeline in args.passes for each in registry.parse(pipeline)]
        except VyreError as error:
            raise UsageError(*error.diagnostics) from None

    job = _Job(args, console, passes)
    source = console.open(args.input)
    outputs = [
        job.run(part) for part in (source.split(_MARKER) if args.split_input_file else [source])
    ]
    console.write(f"{SPLIT_MARKER}\n".join(outputs), args.output)
    if args.timing:
        for step, seconds in [*job.seconds.items(), ("total", sum(job.seconds.values()))]:
            console.say(f"{seconds * 1000:10.1f} ms  {step}")
    return SUCCESS


class _Job:
    def __init__(self, args: argparse.Namespace, console: Console, passes: Sequence[ModulePass]):
        self.args, self.console, self.passes = args, console, passes
        self.options = read_options(args)
        self.seconds: dict[str, float] = {}

    def run(self, source: Source) -> str:
        """The output for one input, or nothing if it has errors."""
        produced: list[Diagnostic] = []
        report = produced.append if self.args.verify_diagnostics else self.console.report
        output = ""
        try:
            output = self._transform(source, report)
        except VyreError as error:
            for diagnostic in error.diagnostics:
                report(diagnostic)
        if self.args.verify_diagnostics:
            from vyreir.cli.expectations import mismatches

            self.console.report_all(mismatches(source, produced))
        return output

    def _transform(self, source: Source, report: Reporter) -> str:
        args = self.args
        with self._timed("read and verify"):
            module = formats.read(source, args.from_format, self.options, report)
        if self.passes or args.check:
            from vyreir.transforms.pipeline import Pipeline

            pipeline = Pipeline(module, get_target(args.target), report, args.remarks, args.check)
            for each in self.passes:
                with self._timed(each.name):
                    pipeline.run(each)
                if args.print_between_passes:
                    self.console.say(f"// IR after {each.name}\n{self._print(module)}")
        with self._timed("print"):
            return self._print(module)

    def _print(self, module: ModuleOp) -> str:
        args = self.args
        return print_module(module, generic=args.print_op_generic, debuginfo=args.print_debuginfo)

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds[step] = self.seconds.get(step, 0.0) + time.process_time() - start

"""Read GPU kernels, run passes over them, and print .vyre text or the input's own format."""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from xdsl.dialects.builtin import ModuleOp

from vyreir import formats
from vyreir.cli.console import Console
from vyreir.cli.driver import SUCCESS
from vyreir.cli.flags import Parser, UsageError, add_input_argument, repeatable
from vyreir.cli.in_place import InPlace
from vyreir.diagnostics import Diagnostic, Location, Reporter, Source, VyreError
from vyreir.diagnostics.source import SPLIT_LINE, SPLIT_MARKER
from vyreir.dialect.navigation import kernels
from vyreir.formats.options import NoKernelError
from vyreir.hardware.targets import get_target
from vyreir.syntax.printer import print_module

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

    from vyreir.transforms.registry import PassRegistry

T = TypeVar("T")

_GENERIC_KERNEL = re.compile(r'(?m)^[ \t]*"vyre\.kernel"')


def add_arguments(parser: Parser) -> None:
    add_input_argument(parser)
    add = parser.add_argument
    add(
        "-p",
        "--pass",
        dest="passes",
        **repeatable("PIPELINE"),
        help="passes to run, as in 'cse,bank-pad{budget=16384}'; may be repeated",
    )
    add("--load", **repeatable("FILE.py"), help="add the passes defined here")
    for flag, meaning in {
        "--as-written": "count the source's accesses, and not those that a compiler leaves",
        "--check": "run each kernel before and after each pass, and compare",
        "--keep-format": "answer in the input's format; the default if -o has its suffix",
        "--remarks": "say what each pass did, or why it declined",
        "--list-passes": "list the passes with their options",
        "--print-op-generic": "print MLIR's generic form",
        "--print-debuginfo": "print locations",
        "--print-between-passes": "print the IR after each pass, on standard error",
        "--split-input-file": f"treat each part between '{SPLIT_MARKER}' lines as an input",
        "--verify-diagnostics": "match messages against expected-error comments",
        "--verify-roundtrip": "check that the printed IR reads back as the same IR",
        "--timing": "print the CPU time of each step, on standard error",
    }.items():
        add(flag, action="store_true", help=meaning)
    parser.alias("--pass", "--passes", "--pass-pipeline")
    parser.alias("--print-op-generic", "--mlir-print-op-generic")
    parser.alias("--print-debuginfo", "--mlir-print-debuginfo")
    parser.alias("--print-between-passes", "--mlir-print-ir-after-all")
    parser.alias("--timing", "--mlir-timing", "--time-passes")
    always_so = ("--allow-unregistered-dialect", "--verify-each", "--mlir-disable-threading")
    add(*always_so, action="store_true", help=argparse.SUPPRESS)
    # Which flags are passes is known only once the files of --load have run.
    parser.open_flag = "--pass"
    parser.epilog = (
        "Each pass is a flag too, as in --bank-pad=strategy=pad. The spellings of mlir-opt and "
        "xdsl-opt also work, such as --pass-pipeline and -mlir-print-op-generic."
    )


def main(args: argparse.Namespace, console: Console) -> int:
    passes: list[ModulePass] = []
    if args.passes or args.load or args.list_passes:
        registry = _registry(args.load, console)
        pipelines = [args.parser.pipeline(each, registry.names) for each in args.passes]
        if args.list_passes:
            if args.input != "-":
                console.destinations.protect(args.input)
            console.write(registry.describe(), args.output)
            return SUCCESS
        try:
            passes = [each for pipeline in pipelines for each in registry.parse(pipeline)]
        except VyreError as error:
            raise UsageError(*error.diagnostics) from None

    source, in_place = console.open_to_rewrite(args)
    format = args.from_format or formats.format_of(source)
    is_unsaid = format == "vyre" and not (args.from_format or formats.format_by_suffix(source.name))
    if args.keep_format and is_unsaid and "vyre." not in source.text:
        # A stage in a pipeline may be given a module with no function to tell it by.
        format = "mlir"
    # These change what is printed, whatever the passes do.
    launch = args.grid or args.block or args.arg
    form = args.print_op_generic or args.print_debuginfo
    is_as_read = args.keep_format and not (args.kernel or launch or form)
    keeps = _keeps_format(args, source, format)
    job = _Job(args, console, passes, in_place, is_as_read)
    if keeps and format != "vyre":
        job.keep(source, format)
    else:
        job.convert(source, format)
    if args.timing:
        for step, seconds in [*job.seconds.items(), ("total", sum(job.seconds.values()))]:
            console.say(f"{seconds * 1000:10.1f} ms  {step}")
    return SUCCESS


def _keeps_format(args: argparse.Namespace, source: Source, format: str) -> bool:
    """For our own format, that only decides on the generic form."""
    if args.keep_format and args.print_op_generic and format != "vyre":
        raise UsageError.at(None, "--keep-format and --print-op-generic both choose the format")
    own, suffix = (os.path.splitext(path)[1].lower() for path in (source.name, args.output or ""))
    is_alike = bool(suffix) and (suffix == own or formats.format_by_suffix(args.output) == format)
    if format == "vyre" and (args.keep_format or (is_alike and suffix != ".vyre")):
        args.print_op_generic |= bool(_GENERIC_KERNEL.search(source.text))
    return bool(args.keep_format or (is_alike and not args.print_op_generic))


def _registry(files: Sequence[str], console: Console) -> PassRegistry:
    """The files of `--load` are inputs too, and so are the modules that they import."""
    from vyreir.transforms.registry import PassRegistry

    for path in files:
        console.destinations.protect(path, "the loaded file")
    before = set(sys.modules)
    registry = PassRegistry(files)
    for name in sorted(set(sys.modules) - before):
        if imported := getattr(sys.modules[name], "__file__", None):
            console.destinations.protect(imported, "the loaded file")
    return registry


class _Job:
    def __init__(
        self,
        args: argparse.Namespace,
        console: Console,
        passes: Sequence[ModulePass],
        in_place: InPlace | None,
        is_as_read: bool,
    ) -> None:
        self._is_as_read = is_as_read
        """Whether our own text may come back byte for byte: true until a pass changes it."""
        self.args, self.console, self.passes, self.in_place = args, console, passes, in_place
        self.options = console.read_options(args)
        self.seconds: dict[str, float] = {}

    def convert(self, source: Source, format: str) -> None:
        args, console, in_place = self.args, self.console, self.in_place
        if in_place:
            in_place.check_format(format, "vyre", args.print_op_generic)
            in_place.check_text(args.kernel, args.split_input_file)
            args.print_debuginfo |= in_place.has_locations
        outputs = [self._run(part, self._transform) or "" for part in self._parts(source)]
        if self._is_as_read and all(outputs):
            console.write(source.data.decode("utf-8", "surrogateescape"), args.output)
        else:
            console.write(f"{SPLIT_MARKER}\n".join(outputs), args.output, in_place)
        is_written = any(outputs) and not console.has_errors
        if is_written and (note := formats.left_behind(source, format)):
            console.report(note)
        named = formats.format_by_suffix(args.output or "")
        if is_written and named not in (None, "vyre", format) and not args.print_op_generic:
            message = "this file holds .vyre text, whatever its suffix says"
            advice = "pipe the output to vyre-translate to get another format"
            console.report(Diagnostic("note", message, Location(args.output), advice))

    def keep(self, source: Source, format: str) -> None:
        from vyreir.formats.keeping import with_parts

        results = [self._run(part, partial(self._kept, format)) for part in self._parts(source)]
        data = (
            with_parts(source, results)
            if len(results) > 1
            else b"".join(r.data for r in results if r)
        )
        if self.in_place and format == "descriptor" and not self.console.has_errors:
            for old, new in zip(self._parts(source), results, strict=True):
                self.in_place.check_descriptor(old, new or old)
        # A part with an expected error gives no text, and must not empty the user's file.
        if self.in_place is None or None not in results:
            self.console.write(data.decode("utf-8", "surrogateescape"), self.args.output)

    def _parts(self, source: Source) -> list[Source]:
        return source.split(SPLIT_LINE) if self.args.split_input_file else [source]

    def _run(self, source: Source, transform: Callable[[Source, Reporter], T]) -> T | None:
        """The output for one input, or nothing if it has errors."""
        produced: list[Diagnostic] = []
        report = produced.append if self.args.verify_diagnostics else self.console.report
        output = None
        try:
            output = transform(source, report)
        except VyreError as error:
            for diagnostic in error.diagnostics:
                report(diagnostic)
        if self.args.verify_diagnostics:
            from vyreir.cli.expectations import mismatches

            self.console.report_all(mismatches(source, produced))
        return output

    def _kept(self, format: str, source: Source, report: Reporter) -> Source:
        from vyreir.formats.keeping import Keeper

        args = self.args
        keeper = Keeper(format, self.options, report, args.remarks, args.check, args.as_written)
        steps: Sequence[ModulePass | None] = self.passes
        self._verify_round_trip_of(source, format)
        for each in steps or [None]:
            with self._timed(each.name if each else "read and verify"):
                # Messages quote the text that this pass reads.
                self.console.sources[source.name] = source
                source = keeper.run(source, each)
            if each and args.print_between_passes:
                self.console.say(f"// IR after {each.name}\n{source.text}")
        if self.passes:
            self._verify_round_trip_of(source, format)
        return source

    def _verify_round_trip_of(self, source: Source, format: str) -> None:
        """The passes tell what is wrong with the file, and let one with no kernel through."""
        if self.args.verify_roundtrip:
            with suppress(NoKernelError):
                self._verify_round_trip(formats.read(source, format, self.options, lambda _: None))

    def _transform(self, source: Source, report: Reporter) -> str:
        args = self.args
        with self._timed("read and verify"):
            module = formats.read(source, args.from_format, self.options, report)
        self._verify_round_trip(module)
        kernel_count, before = len(kernels(module)), self._is_as_read and self._print(module)
        if self.passes or args.check:
            from vyreir.transforms.pipeline import Pipeline

            target = get_target(args.target)
            pipeline = Pipeline(module, target, report, args.remarks, args.check, args.as_written)
            for each in self.passes:
                with self._timed(each.name):
                    pipeline.run(each)
                if args.print_between_passes:
                    self.console.say(f"// IR after {each.name}\n{self._print(module)}")
        if self.passes:
            self._verify_round_trip(module)
        if self.in_place:
            self.in_place.check_kernels(kernel_count, module)
        with self._timed("print"):
            printed = self._print(module)
        self._is_as_read = printed == before
        return printed

    def _verify_round_trip(self, module: ModuleOp) -> None:
        if self.args.verify_roundtrip:
            from vyreir.syntax.round_trip import verify_round_trip

            with self._timed("round trip"):
                verify_round_trip(module)

    def _print(self, module: ModuleOp) -> str:
        args = self.args
        return print_module(module, generic=args.print_op_generic, debuginfo=args.print_debuginfo)

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds[step] = self.seconds.get(step, 0.0) + time.process_time() - start

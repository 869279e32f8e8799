"""Write a GPU kernel in another format."""

from __future__ import annotations

import argparse

from vyreir import formats
from vyreir.cli.console import Console
from vyreir.cli.driver import SUCCESS
from vyreir.cli.flags import Parser, add_input_argument
from vyreir.dialect.navigation import require_kernels
from vyreir.hardware.targets import get_target
from vyreir.syntax.printer import print_module


def add_arguments(parser: Parser) -> None:
    add_input_argument(parser)
    choice = parser.choice("--to", formats.OUTPUT_FORMATS)
    parser.add_argument("--to", required=True, **choice, help="the format to write")


def main(args: argparse.Namespace, console: Console) -> int:
    source, in_place = console.open_to_rewrite(args)
    if in_place:
        in_place.check_format(args.from_format, args.to)
        in_place.check_text(args.kernel)
    module = formats.read(source, args.from_format, console.read_options(args), console.report)
    # In a pipe, empty input means that the command before failed, so the old output has to stay.
    require_kernels(module)
    if in_place:
        text = print_module(module, debuginfo=in_place.has_locations)
    else:
        text = formats.write(module, args.to, get_target(args.target), console.report)
    console.write(text, args.output, in_place)
    format = args.from_format or formats.format_of(source)
    if args.to == format and (note := formats.left_behind(source, format)):
        console.report(note)
    return SUCCESS

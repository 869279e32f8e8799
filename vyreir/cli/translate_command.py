"""Write a GPU kernel in another format."""

from __future__ import annotations

import argparse

from vyreir import formats
from vyreir.cli.console import Console
from vyreir.cli.driver import SUCCESS
from vyreir.cli.flags import Parser, add_input_argument
from vyreir.dialect.navigation import require_kernels
from vyreir.hardware.targets import get_target


def add_arguments(parser: Parser) -> None:
    add_input_argument(parser)
    parser.add_argument("--to", required=True, choices=formats.FORMATS, help="the format to write")


def main(args: argparse.Namespace, console: Console) -> int:
    module = console.load(args.input, args)
    # In a pipe, empty input means that the command before failed, so the old output has to stay.
    require_kernels(module)
    text = formats.write(module, args.to, get_target(args.target))
    console.report_all(formats.caveats(module, args.to))
    console.write(text, args.output)
    return SUCCESS

"""What every command does around its own work: flags, errors and the exit status."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence

from vyreir import __version__
from vyreir.cli.console import Console
from vyreir.cli.destinations import Destination, Destinations, WouldOverwrite
from vyreir.cli.flags import Parser, UsageError, add_common_arguments
from vyreir.diagnostics import Diagnostic, VyreError

SUCCESS, FAILURE, WRONG_USAGE, FINDINGS = 0, 1, 2, 3


def make_parser(command: str) -> Parser:
    """Imports only the command that runs, since each needs other parts of the package."""
    main: Callable[[Namespace, Console], int]
    match command:
        case "opt":
            from vyreir.cli.opt_command import __doc__, add_arguments, main
        case "audit":
            from vyreir.cli.audit_command import __doc__, add_arguments, main
        case "run":
            from vyreir.cli.run_command import __doc__, add_arguments, main
        case "translate":
            from vyreir.cli.translate_command import __doc__, add_arguments, main
        case "golden":
            from vyreir.cli.golden_command import __doc__, add_arguments, main
    parser = Parser(prog=f"vyre-{command}", description=__doc__, allow_abbrev=False)
    add_arguments(parser)
    if command != "golden":
        add_common_arguments(parser)
    parser.add_argument("--version", action="version", version=f"{parser.prog} {__version__}")
    parser.set_defaults(main=main, parser=parser)
    return parser


def run_command(command: str, argv: Sequence[str]) -> int:
    console = Console(f"vyre-{command}")
    try:
        args = make_parser(command).read(argv)
        console.destinations = Destinations.distinct([Destination.at(args.output)])
        if "input" in args:
            console.settle(args, [args.input])
        status: int = args.main(args, console)
    except VyreError as error:
        console.report_all(error.diagnostics)
        return WRONG_USAGE if isinstance(error, UsageError) else FAILURE
    except WouldOverwrite as refusal:
        console.report(refusal.diagnostic)
        return WRONG_USAGE
    except MemoryError:
        console.report(Diagnostic("error", "out of memory"))
        return FAILURE
    return FAILURE if console.has_errors else status

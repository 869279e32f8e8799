"""
The reading of a command line, and the flags of every command that reads kernels.

As in mlir-opt, a long flag may have one dash, and a switch may end in `=true`, `=false`, `=1` or
`=0`.
"""

from __future__ import annotations

import argparse
import copy
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NoReturn

from vyreir.diagnostics import VyreError, did_you_mean, one_of
from vyreir.dialect.ops import Dims
from vyreir.formats import INPUT_FORMATS
from vyreir.formats.options import launch_dims
from vyreir.hardware.targets import DEFAULT_TARGET, TARGETS

_SWITCH_VALUES = {"": True, "=true": True, "=1": True, "=false": False, "=0": False}


class UsageError(VyreError):
    """The command line is wrong, whatever the input holds."""


class Parser(argparse.ArgumentParser):
    """Raises UsageError, with a guess at what was meant."""

    open_flag: str | None = None
    """It gets each unknown flag as a value, for the command to look up."""

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        """The result's `switched_off` has the switches whose last word ends in `=false`."""
        self._switches: dict[str, bool] = {}
        end = argv.index("--") if "--" in argv else len(argv)
        words = [each for word in argv[:end] for each in self._respelled(word)]
        args, spare = self.parse_known_intermixed_args([*words, *argv[end:]])
        if options := [each for each in spare if re.match("--?[a-zA-Z]", each)]:
            self.unknown(options[0])
        if spare:
            self.error(f"unexpected argument '{spare[0]}'")
        args.switched_off = [dest for dest, is_on in self._switches.items() if not is_on]
        vars(args).update(dict.fromkeys(args.switched_off, False))
        return args

    def _respelled(self, word: str) -> list[str]:
        """LLVM's tools take a long flag with one dash too, and a switch with `=true` or `=0`."""
        found = re.fullmatch(r"(--?)([a-zA-Z][\w-]+)(=.*)?", word, re.DOTALL)
        if not found:
            return [word]
        dashes, name, value = found.groups("")
        known = self._option_string_actions
        if action := known.get(f"--{name}"):
            if action.nargs == 0 and (is_on := _SWITCH_VALUES.get(value.lower())) is not None:
                self._switches[action.dest] = is_on
                return [f"--{name}"] * is_on
            return [f"--{name}{value}"]
        # `-pcse` and `-DN=4` are short flags with their values. `-optimize-memory` names no file.
        if dashes == "-" and word[:2] in known and not re.fullmatch(r"o[a-z]+(-[a-z]+)+", name):
            return [word]
        if self.open_flag:
            return [f"{self.open_flag}={word}"]
        return [f"-{word}" if word[:2] in known else word]

    def pipeline(self, word: str, passes: Collection[str]) -> str:
        """What a value of `--pass` stands for. It may be a flag, such as `--bank-pad=budget=0`."""
        if not word.startswith("-"):
            # To argparse, a mistyped `-print-…` is `-p rint-…`, and a pass may begin with p too.
            name = re.split("[=,{(]", word)[0]
            stem = re.match(r"\w+-", name)
            is_mistyped = stem and any(each.startswith(f"--p{stem[0]}") for each in self.flags())
            if name in passes or not (is_mistyped or f"p{name}" in passes):
                return word
            word = f"-p{word}"
        name, _, options = word.lstrip("-").partition("=")
        if name not in passes:
            self.unknown(word, [f"--{each}" for each in passes])
        return name + (options if options.startswith("{") else f"{{{options}}}")

    def alias(self, flag: str, *spellings: str) -> None:
        """Other tools' names for a flag, which `--help` leaves out."""
        action = copy.copy(self._option_string_actions[flag])
        action.option_strings, action.help = spellings, argparse.SUPPRESS
        self._add_action(action)

    def unknown(self, word: str, others: Iterable[str] = ()) -> NoReturn:
        flag = word.partition("=")[0]
        self.error(f"unknown option '{flag}'", did_you_mean(flag, [*self.flags(), *others]))

    def error(self, message: str, advice: str | None = None) -> NoReturn:
        raise UsageError.at(None, message, advice or f"see '{self.prog} --help'")

    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def choice(self, flag: str, choices: Collection[str]) -> dict[str, Any]:
        """The settings of a flag that takes one of `choices`."""

        def chosen(value: str) -> str:
            if value not in choices:
                message = f"{flag} must be {one_of(choices)}, found '{value}'"
                self.error(message, did_you_mean(value, choices))
            return value

        return {"type": chosen, "choices": choices}


def add_input_argument(parser: Parser) -> None:
    parser.add_argument("input", nargs="?", default="-", help="a file, or - for standard input")


def add_common_arguments(parser: Parser) -> None:
    add = parser.add_argument_group("common options").add_argument
    add(
        "-o",
        "--output",
        type=_output_path,
        metavar="FILE",
        help="write the result here, whole or not at all",
    )
    add(
        "--from",
        dest="from_format",
        **parser.choice("--from", INPUT_FORMATS),
        help="default: by suffix or content",
    )
    add("--kernel", action="append", metavar="NAME", help="take this kernel only; may be repeated")
    add("--grid", type=_dims, metavar="X,Y,Z", help="workgroups in a typical launch")
    add("--block", type=_dims, metavar="X,Y,Z", help="threads in a workgroup")
    add("--arg", **assignments("NAME=VALUE"), help="a parameter's typical value")
    add(
        "--target",
        **parser.choice("--target", TARGETS),
        metavar="NAME",
        help=f"{', '.join(TARGETS)} (default: {DEFAULT_TARGET})",
    )
    add("--config", metavar="FILE", help="read settings here, and not from the nearest vyre.toml")
    parser.alias("--output", "--output-file")
    add = parser.add_argument_group("CUDA input").add_argument
    add("-I", dest="include_dirs", **repeatable("DIR"), help="find headers here")
    add("-D", dest="defines", **repeatable("NAME[=VALUE]"), help="define a macro")
    add("--shared-bytes", type=whole_number, metavar="N", help="size of extern __shared__ memory")


def repeatable(metavar: str) -> dict[str, Any]:
    """The settings of a flag that may be given any number of times."""
    return {"action": "append", "default": [], "metavar": metavar}


def assignments(metavar: str) -> dict[str, Any]:
    """The settings of a repeatable `--flag NAME=VALUE`."""

    def assignment(text: str) -> tuple[str, str]:
        name, _, value = text.partition("=")
        if not name or not value:
            raise argparse.ArgumentTypeError(f"expected {metavar}, found '{text}'")
        return name, value

    return {"type": assignment, **repeatable(metavar)}


def unique(pairs: Iterable[tuple[str, str]], flag: str) -> dict[str, str]:
    named: dict[str, str] = {}
    for name, value in pairs:
        if named.setdefault(name, value) != value:
            raise UsageError.at(None, f"{flag} gives '{name}' twice")
    return named


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text):
        raise argparse.ArgumentTypeError(f"expected a whole number, found '{text}'")
    return int(text)


def _output_path(text: str) -> str | None:
    """None is standard output."""
    return None if text == "-" else text


def _dims(text: str) -> Dims:
    try:
        return launch_dims([whole_number(size.strip()) for size in text.split(",")])
    except (argparse.ArgumentTypeError, VyreError):
        message = f"expected X, X,Y or X,Y,Z, each 1 or more, found '{text}'"
        raise argparse.ArgumentTypeError(message) from None

"""Our own text, as one format among the others."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Reporter, Source
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import Target
from vyreir.syntax.parser import parse
from vyreir.syntax.printer import print_module


def read(source: Source, options: ReadOptions, report: Reporter) -> ModuleOp:
    return parse(source)


def write(module: ModuleOp, target: Target) -> str:
    return print_module(module)

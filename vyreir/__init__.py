"""
vyreir finds where a GPU kernel wastes memory bandwidth, and rewrites it.

The names in `__all__` are the public API, which docs/python-api.md describes.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "BufferType",
    "Builder",
    "Diagnostic",
    "KernelPass",
    "Location",
    "PassContext",
    "Report",
    "RunResult",
    "ValueType",
    "VyreError",
    "apply_once",
    "audit",
    "load",
    "ops",
    "parse",
    "print_module",
    "run",
    "run_passes",
    "translate",
    "type_named",
    "type_of",
]

if TYPE_CHECKING:
    from vyreir import ops
    from vyreir.api import audit, load, parse, run, run_passes, translate, type_named
    from vyreir.diagnostics import Diagnostic, Location, VyreError
    from vyreir.dialect.builder import Builder
    from vyreir.dialect.types import BufferType, ValueType, type_of
    from vyreir.execution.interpreter import RunResult
    from vyreir.report.model import Report
    from vyreir.syntax.printer import print_module
    from vyreir.transforms.base import KernelPass, PassContext, apply_once

# The commands import this package too, and must not pay for what they do not use.
_HOMES = {
    **dict.fromkeys(
        ("audit", "load", "parse", "run", "run_passes", "translate", "type_named"), "api"
    ),
    **dict.fromkeys(("Diagnostic", "Location", "VyreError"), "diagnostics"),
    **dict.fromkeys(("KernelPass", "PassContext", "apply_once"), "transforms.base"),
    **dict.fromkeys(("BufferType", "ValueType", "type_of"), "dialect.types"),
    "Builder": "dialect.builder",
    "Report": "report.model",
    "RunResult": "execution.interpreter",
    "print_module": "syntax.printer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "ops":
            return import_module("vyreir.ops")
        if name in _HOMES:
            return getattr(import_module(f"vyreir.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'vyreir' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

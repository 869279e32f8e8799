"""Writes the user's choice of kernel, launch and arguments into a module."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Location, VyreError, did_you_mean
from vyreir.dialect.builder import dims_attr
from vyreir.dialect.literals import literal, parse_number
from vyreir.dialect.navigation import kernels, location_of
from vyreir.dialect.op_rules import Invalid, check_launch
from vyreir.dialect.ops import KernelOp
from vyreir.dialect.types import type_of
from vyreir.formats.options import NoKernelError, ReadOptions


def unknown_kernel(name: str, known: list[str], where: Location) -> VyreError:
    return NoKernelError.at(where, *_unknown("kernel", name, known))


def select_kernel(module: ModuleOp, name: str, where: Location) -> None:
    by_name = {kernel.sym_name.data: kernel for kernel in kernels(module)}
    if by_name.pop(name, None) is None:
        raise unknown_kernel(name, list(by_name), where)
    for other in by_name.values():
        module.body.block.erase_op(other)


def apply_launch(module: ModuleOp, options: ReadOptions, where: Location | None) -> None:
    """`where` is the place of an error that no op is to blame for."""
    for what, dims in (("grid", options.grid), ("workgroup", options.block)):
        if dims is not None:
            try:
                check_launch(what, dims)
            except Invalid as fault:
                raise VyreError.at(where, fault.message) from None
            for kernel in kernels(module):
                kernel.attributes[what] = dims_attr(dims)
    if options.args:
        _apply_args(module, options, where)


def check_args_are_used(options: ReadOptions, by: list[KernelOp], where: Location | None) -> None:
    names = dict.fromkeys(param.label.data for kernel in by for param in kernel.params)
    for name in options.args:
        if name not in names:
            raise VyreError.at(where, *_unknown("parameter", name, list(names)))


def _apply_args(module: ModuleOp, options: ReadOptions, where: Location | None) -> None:
    if not options.spare_args:
        check_args_are_used(options, kernels(module), where)
    for param in (param for kernel in kernels(module) for param in kernel.params):
        if (text := options.args.get(param.label.data)) is not None:
            type = type_of(param.result)
            try:
                param.default = literal(parse_number(text, type), type)
            except ValueError as error:
                message = f"bad value for the parameter '{param.label.data}': {error}"
                raise VyreError.at(location_of(param), message) from None


def _unknown(what: str, name: str, known: list[str]) -> tuple[str, str]:
    """The message and the advice."""
    listed = f"the {what}s are {', '.join(known)}" if known else f"the input has no {what}"
    return f"unknown {what} '{name}'", did_you_mean(name, known) or listed

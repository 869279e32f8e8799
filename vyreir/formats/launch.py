"""Writes the user's choice of kernel, launch and arguments into a module."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.rewriter import InsertPoint, Rewriter

from vyreir.diagnostics import Location, VyreError, did_you_mean, spelled_dims
from vyreir.dialect.builder import Builder, dims_attr
from vyreir.dialect.kernel_names import comparable
from vyreir.dialect.literals import literal, parse_number
from vyreir.dialect.navigation import kernels, location_of, walk
from vyreir.dialect.op_rules import check_launch, refused_at
from vyreir.dialect.ops import (
    CollectiveOp,
    Dims,
    KernelOp,
    LaneIdOp,
    ParamOp,
    SubgroupOp,
    SubgroupSizeOp,
)
from vyreir.dialect.types import I1, type_of
from vyreir.formats.options import BadArgumentError, NoKernelError, ReadOptions
from vyreir.hardware.targets import get_target

ACROSS_LANES = (SubgroupOp, CollectiveOp, LaneIdOp, SubgroupSizeOp)
_NULL = ("null", "nullptr", "none", "0")


def unknown_kernel(name: str, known: list[str], where: Location) -> VyreError:
    return NoKernelError.at(where, *_unknown("kernel", name, known))


def wanted_among(known: Collection[str], options: ReadOptions, where: Location) -> list[str]:
    """Where one command line serves many files, each need have only some of its kernels."""
    spelled = {comparable(name): name for name in known}
    wanted = [e if e in known else spelled.get(comparable(e), e) for e in options.kernels]
    missing = [name for name in wanted if name not in known]
    if missing and not (options.spare_args and len(missing) < len(options.kernels)):
        raise unknown_kernel(missing[0], list(known), where)
    return [name for name in known if name in (wanted or known)]


def select_kernels(module: ModuleOp, options: ReadOptions, where: Location) -> None:
    by_name = {kernel.sym_name.data: kernel for kernel in kernels(module)}
    for name in by_name.keys() - wanted_among(by_name, options, where):
        module.body.block.erase_op(by_name[name])


def likely_block(axes: Collection[str], threads: int, width: int = 16) -> Dims:
    """Where nothing gives the block: it has as many dimensions as the kernel uses."""
    if "z" in axes and threads % 64 == 0:
        return 8, 8, threads // 64
    if "y" in axes and threads % width == 0:
        return width, threads // width, 1
    return threads, 1, 1


def apply_launch(module: ModuleOp, options: ReadOptions, where: Location | None) -> None:
    """`where` is the place of an error that no op is to blame for."""
    for kernel in kernels(module):
        own = options.for_kernel(kernel.sym_name.data)
        for what, dims in (("grid", own.grid), ("workgroup", own.block)):
            if dims is not None:
                with refused_at(where):
                    check_launch(what, dims)
                if what == "workgroup":
                    _doubt_resize(kernel, dims)
                kernel.attributes[what] = dims_attr(dims)
        _apply_args(kernel, own.args)
    if not options.spare_args:
        check_args_are_used(options, kernels(module), where)
    for each in (each for each in options.per_kernel if each.name):
        if covered := [kernel for kernel in kernels(module) if each.covers(kernel.sym_name.data)]:
            check_args_are_used(options._replace(args=each.args), covered, location_of(covered[0]))


def _doubt_resize(kernel: KernelOp, block: Dims) -> None:
    """Ops that have the old size built in would go on using it beside the new."""
    if kernel.is_workgroup_fixed and block != kernel.workgroup_size:
        own, other = (spelled_dims(each) for each in (kernel.workgroup_size, block))
        why = f"it can run in workgroups of {other}, though it has the size {own} built in"
        advice = f"give --block {other} to the command that reads the original source"
        at_start = partial(Rewriter.insert_op, insertion_point=InsertPoint.at_start(kernel.block))
        Builder(at_start, kernel.location).guess(why, advice)


def doubt_lanes(kernel: KernelOp, lanes: int, target: str) -> None:
    """For a kernel that was written for subgroups of `lanes`."""
    if (actual := get_target(target).lanes) == lanes:
        return
    if op := next((op for op in walk(kernel) if isinstance(op, ACROSS_LANES)), None):
        why = f"its subgroups have {lanes} lanes, and {target}'s {actual}"
        Builder(kernel.block, op.location).guess(why, "choose another --target")


def params_by_name(kernel: KernelOp) -> dict[str, ParamOp]:
    """What `--arg` can set. The parameter that tells whether a pointer is null has two names."""
    pointers = {param.null_of.data: param for param in kernel.params if param.null_of}
    return pointers | {param.label.data: param for param in kernel.params}


def null_pointers(kernel: KernelOp) -> set[str]:
    return {param.null_of.data for param in kernel.params if param.null_of and param.typical}


def supply_pointers(kernel: KernelOp, given: Collection[str], args: Collection[str]) -> None:
    """A pointer whose buffer is given is not null, whatever the source's own launch passes."""
    chosen = [param for name, param in params_by_name(kernel).items() if name in args]
    for param in kernel.params:
        if param.null_of and (pointer := param.null_of.data) in given and param.typical:
            if param in chosen:
                message = f"the buffer '{pointer}' is given, but an argument says that it is null"
                raise VyreError.at(location_of(param), message, "leave one of the two out")
            param.default = literal(False, I1)


def check_args_are_used(options: ReadOptions, by: list[KernelOp], where: Location | None) -> None:
    names = dict.fromkeys(name for kernel in by for name in params_by_name(kernel))
    for name in options.args:
        if name not in names:
            message, advice = _unknown("parameter", name, list(names))
            if names and all(each[:1].isdigit() for each in names):
                advice = f"the file has no names for them, so give a position from 0: {advice}"
            raise BadArgumentError.at(where, message, advice)


def _apply_args(kernel: KernelOp, args: Mapping[str, str]) -> None:
    values: dict[ParamOp, Attribute] = {}
    for name, param in params_by_name(kernel).items():
        if (text := args.get(name)) is not None:
            param.default = value = _value_of(param, name, text)
            if values.setdefault(param, value) != value:
                message = f"the argument '{name}' contradicts that of its pointer"
                raise BadArgumentError.at(location_of(param), message, "leave one of the two out")


def _value_of(param: ParamOp, name: str, text: str) -> Attribute:
    if name != param.label.data:
        if text.lower() not in _NULL:
            message = f"bad value for the pointer '{name}': expected null, found '{text}'"
            advice = f"to make it point to a buffer, set {param.label.data} to false"
            raise BadArgumentError.at(location_of(param), message, advice)
        return literal(True, I1)
    type = type_of(param.result)
    try:
        return literal(parse_number(text, type), type)
    except ValueError as error:
        message = f"bad value for the parameter '{name}': {error}"
        raise BadArgumentError.at(location_of(param), message) from None


def _unknown(what: str, name: str, known: list[str]) -> tuple[str, str]:
    """The message and the advice."""
    listed = f"the {what}s are {', '.join(known)}" if known else f"the input has no {what}"
    return f"unknown {what} '{name}'", did_you_mean(name, known) or listed

"""One launch of a kernel: its grid, arguments and buffers, checked or made up."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Mapping
from math import prod
from shlex import quote
from typing import Literal, NamedTuple

import numpy as np

from vyreir.diagnostics import VyreError, all_of, did_you_mean
from vyreir.dialect.arithmetic import Array
from vyreir.dialect.builder import dims_attr
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Rights
from vyreir.dialect.literals import Number, literal
from vyreir.dialect.navigation import location_of
from vyreir.dialect.ops import BindingOp, Dims, KernelOp
from vyreir.dialect.semantics import rounded, storage_dtype, to_storage
from vyreir.dialect.types import BF16, I1, UI32, ValueType, type_of
from vyreir.execution.outcomes import DEFAULT_MAX_MEMORY, check_memory
from vyreir.execution.tracer import trace
from vyreir.hardware.targets import Target

Style = Literal["plain", "tiny", "wide", "zero"]
"""Integers that are small enough to be indices, that are tiny, that use every bit, or all 0."""

_PLAIN_INTEGERS = 256
_TINY_INTEGERS = 4


class Launch(NamedTuple):
    grid: Dims
    args: dict[str, Number]
    buffers: dict[str, Array]
    """Flat, by binding name. A `?` shared binding has one too, which gives its length."""


def set_launch(kernel: KernelOp, grid: Dims, args: Mapping[str, Number | None]) -> KernelOp:
    """Make these the kernel's typical grid and arguments, in place."""
    kernel.attributes["grid"] = dims_attr(grid)
    for param in kernel.params:
        if (value := args.get(param.label.data)) is not None:
            param.default = literal(value, type_of(param.result))
    return kernel


def output_bindings(kernel: KernelOp) -> list[BindingOp]:
    return [b for b in kernel.bindings if b.is_external and b.rights != Rights.READ_ONLY]


def null_buffers(kernel: KernelOp, launch: Launch) -> set[str]:
    return {p.null_of.data for p in kernel.params if p.null_of and launch.args[p.label.data]}


def initial_array(binding: BindingOp) -> Array:
    """Its initial values, and then zeros."""
    element, length = binding.buffer
    array = np.zeros(length or 0, storage_dtype(element))
    if binding.initial_values is not None:
        values = np.frombuffer(binding.initial_values.data.data, array.dtype.newbyteorder("<"))
        array[: len(values)] = values
    return array


def prepare_launch(
    kernel: KernelOp,
    target: Target,
    given: Mapping[str, Array] = {},
    seed: int = 0,
    *,
    style: Style = "plain",
    fill_outputs: bool = False,
    fill_tables: bool = False,
    max_memory: int = DEFAULT_MAX_MEMORY,
    least_bytes: Mapping[str, int] = {},
) -> Launch:
    """
    The kernel's own grid and defaults, with `given` buffers and seeded ones for the rest.
    A binding's initial values take the place of seeded ones, unless `fill_tables` is set.
    A write-only buffer starts as zeros, unless `fill_outputs` is set so that a lost store shows.
    A `?` buffer covers what the kernel reaches, and at least its `least_bytes`.
    """
    args: dict[str, Number] = {}
    for param in kernel.params:
        name = param.label.data
        if (value := param.typical) is None:
            message = f"the parameter '{name}' has no value"
            raise VyreError.at(location_of(param), message, f"add --arg {quote(name)}=VALUE")
        args[name] = value
    bindings = {
        b.label.data: b for b in kernel.bindings if b.is_external or b.buffer.length is None
    }
    for name in given:
        check_buffer_name(kernel, name, list(bindings))
    missing = [each for name, each in bindings.items() if name not in given]
    sizes = buffer_sizes(missing, kernel, target, least_bytes)
    check_memory(kernel, sizes, max_memory)
    buffers = {}
    for name, binding in bindings.items():
        if name in given:
            buffers[name] = _checked(binding, given[name])
        elif binding.initial_values is not None and not fill_tables:
            buffers[name] = initial_array(binding)
        else:
            is_input = binding.is_external and (fill_outputs or binding.rights != Rights.WRITE_ONLY)
            random = np.random.default_rng([seed, zlib.crc32(name.encode())])
            filling = style if is_input else "zero"
            buffers[name] = _generate(binding.buffer.element, sizes[binding], filling, random)
    return Launch(kernel.grid_size, args, buffers)


def sharing_arrays(kernel: KernelOp, launch: Launch, given: Collection[str]) -> Launch:
    """With one array for the bindings of each `typical_array`, unless several are `given`."""
    bound = (each for each in kernel.bindings if each.label.data in launch.buffers)
    groups = grouped((each.typical_array, each) for each in bound if each.typical_array)
    buffers = dict(launch.buffers)
    for group in groups.values():
        names = [each.label.data for each in group]
        own = [name for name in names if name in given]
        if len(own) > 1:
            continue
        if len({each.buffer for each in group}) > 1:
            listed = all_of(f"'{name}'" for name in names)
            message = f"the launch gives {listed} one array, but their types differ"
            raise VyreError.at(location_of(group[0]), message, "give each its own with --in")
        array = buffers[own[0]] if own else max((buffers[name] for name in names), key=len).copy()
        for each in group if not own else ():
            if each.rights != Rights.WRITE_ONLY:
                array[: len(buffers[each.label.data])] = buffers[each.label.data]
        buffers |= dict.fromkeys(names, array)
    return launch._replace(buffers=buffers)


def check_buffer_name(kernel: KernelOp, name: str, known: list[str], what: str = "buffer") -> None:
    if name not in known:
        listed = f"its {what}s are {', '.join(known)}" if known else f"it has no {what}"
        message = f"'{kernel.sym_name.data}' has no {what} '{name}'; {listed}"
        raise VyreError.at(location_of(kernel), message, did_you_mean(name, known))


def _checked(binding: BindingOp, array: Array) -> Array:
    name, (element, length) = binding.label.data, binding.buffer
    dtype = storage_dtype(element)
    array = np.asarray(array)
    if array.dtype.newbyteorder("=") != dtype:
        holds = f"{element}, as its bits" if element is BF16 else element.name
        message = f"the buffer '{name}' has dtype {array.dtype}, expected {dtype} ({holds})"
        raise VyreError.at(location_of(binding), message)
    if array.size != length and (length is not None or array.size > UI32.maximum):
        wanted = f"at most {UI32.maximum}" if length is None else length
        message = f"the buffer '{name}' has {array.size} elements, expected {wanted}"
        raise VyreError.at(location_of(binding), message)
    return array.astype(dtype, copy=False).ravel()


def buffer_sizes(
    bindings: list[BindingOp], kernel: KernelOp, target: Target, least: Mapping[str, int] = {}
) -> dict[BindingOp, int]:
    """In bytes. A `?` buffer covers its `least`, and all that the launch is known to reach."""
    sizes = {each: (each.buffer.length or 0) * each.buffer.element.bytes for each in bindings}
    unsized = {b: least.get(b.label.data, 0) for b in bindings if b.buffer.length is None}
    if not unsized:
        return sizes
    for access, site in trace(kernel, target).sites.items():
        if (binding := access.binding) not in unsized:
            continue
        # An index of 2^31 or more has wrapped below zero.
        ends = [
            int(v.indices.max(where=v.indices < 1 << 31, initial=-access.span)) for v in site.visits
        ]
        reach = max(ends, default=-access.span) + access.span
        if site.cause:
            threads = prod(kernel.grid_size) * kernel.threads if binding.is_external else 0
            reach = max(reach + _PLAIN_INTEGERS * (site.addresses != "known"), threads, 1)
        unsized[binding] = max(unsized[binding], reach * binding.buffer.element.bytes)
    return sizes | unsized


def _generate(type: ValueType, size: int, style: Style, random: np.random.Generator) -> Array:
    dtype, length = storage_dtype(type), -(-size // type.bytes)
    if style == "zero":
        return np.zeros(length, dtype)
    if type.is_float:
        values = random.random(length, np.float64 if type.bits == 64 else np.float32)
        return to_storage(rounded((values * 2 - 1) * (1000 if style == "wide" else 1), type), type)
    low, high = type.minimum, type.maximum
    if style != "wide" and type is not I1:
        low, high = 0, min(high, (_TINY_INTEGERS if style == "tiny" else _PLAIN_INTEGERS) - 1)
    return random.integers(low, high, length, dtype, endpoint=True)

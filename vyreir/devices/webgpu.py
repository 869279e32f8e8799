"""
Runs a kernel through wgpu, on whatever Vulkan, Metal or Direct3D device there is.

A binding with `initial_values` is a buffer here, so it may be written. Shared memory that the
device has no room for is kept in a storage buffer, and such a kernel is not timed. One written
array cannot be given to two `may_alias` bindings.
"""

from __future__ import annotations

from math import prod

import numpy as np

from vyreir.devices import DeviceRun
from vyreir.devices.common import median_seconds, owners, supplied
from vyreir.devices.webgpu_device import Device, Dispatch, Resource, open_device
from vyreir.diagnostics import VyreError
from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array
from vyreir.dialect.keywords import Rights
from vyreir.dialect.navigation import location_of, walk
from vyreir.dialect.semantics import storage_dtype, uniform
from vyreir.dialect.types import I1, UI32, type_of
from vyreir.execution.launch import Launch, output_bindings
from vyreir.execution.outcomes import Trapped
from vyreir.formats.wgsl.buffers import Buffer
from vyreir.formats.wgsl.entry_point import WORKGROUP_STORAGE, Allowances, Entry
from vyreir.formats.wgsl.kernel import LOOP_CUT_SHORT, OTHER_SUBGROUPS
from vyreir.formats.wgsl.writer import SUBGROUP_DIRECTIVES, Shader, write_shader
from vyreir.hardware.targets import Target, padded_size


def run(kernel: ops.KernelOp, launch: Launch, target: Target, timed: bool) -> DeviceRun:
    device = open_device()
    allowances = Allowances(
        clear_shared=device.is_software, watch_loops=device.is_software, bind_tables=True
    )
    shader = write_shader([kernel], target, allowances)
    # Storage buffers give the same results, but not the same time.
    if _shared_bytes(shader.entries[0], launch) > device.limit(WORKGROUP_STORAGE) and not timed:
        shader = write_shader([kernel], target, allowances._replace(spill_shared=True))
    (entry,) = shader.entries
    with device.reporting():
        _check_features(kernel, shader, target, device, timed)
        _check_limits(kernel, entry, launch, device)
        _check_aliases(kernel, launch)

        resources = _resources(entry, launch)
        constants = {name: _length(each, launch) for each, name in entry.overrides.items()}
        # wgpu turns subgroups on by a device feature, and does not know their directives.
        source = shader.text.replace(SUBGROUP_DIRECTIVES, "", 1)
        dispatch = Dispatch(device, source, entry.name, constants, resources, launch.grid)
        dispatch.launch()
        if entry.has_status:
            status = int.from_bytes(dispatch.read(len(resources) - 1)[:4], "little")
            _check_status(kernel, entry, status, device)
        outputs = _outputs(kernel, entry, launch, dispatch)
        seconds = median_seconds(dispatch.timed_launch) if timed else None
    return DeviceRun(outputs, seconds, device.name)


def _outputs(
    kernel: ops.KernelOp, entry: Entry, launch: Launch, dispatch: Dispatch
) -> dict[str, Array]:
    """A buffer that the kernel never touches is not bound, and comes back as it was given."""
    outputs = {each.label.data: supplied(each, launch).copy() for each in output_bindings(kernel)}
    for number, buffer in enumerate(entry.buffers):
        if (output := outputs.get(buffer.binding.label.data)) is not None:
            output[:] = np.frombuffer(dispatch.read(number), _dtype(buffer), output.size)
    return outputs


def _dtype(buffer: Buffer) -> np.dtype[np.generic]:
    """Of an element on the device."""
    return storage_dtype(UI32 if buffer.element is I1 else buffer.element)


def _length(binding: ops.BindingOp, launch: Launch) -> int:
    length = binding.buffer.length
    return supplied(binding, launch).size if length is None else length


def _bytes(buffer: Buffer, launch: Launch) -> int:
    length = _length(buffer.binding, launch)
    if not buffer.binding.is_external:
        # Spilled shared memory: each workgroup's part holds whole vectors.
        length = -(-length // 4) * 4 * prod(launch.grid)
    return length * buffer.stored.bytes


def _shared_bytes(entry: Entry, launch: Launch) -> int:
    sized = (_length(each, launch) * max(each.buffer.element.bytes, 4) for each in entry.overrides)
    return entry.limits[WORKGROUP_STORAGE] + sum(map(padded_size, sized))


def _resources(entry: Entry, launch: Launch) -> list[Resource]:
    resources = [_resource(buffer, launch) for buffer in entry.buffers]
    if entry.fields:
        resources.append(Resource("uniform", _fields(entry, launch)))
    if entry.has_status:
        resources.append(Resource("storage", bytes(UI32.bytes)))
    # WebGPU binds no empty buffer.
    return [Resource(kind, raw.ljust(padded_size(len(raw) or 1), b"\0")) for kind, raw in resources]


def _resource(buffer: Buffer, launch: Launch) -> Resource:
    if buffer.binding.is_external:
        data = supplied(buffer.binding, launch).astype(_dtype(buffer)).tobytes()
    else:
        data = bytes(_bytes(buffer, launch))
    if buffer.space == "uniform":
        return Resource("uniform", data)
    is_read_only = buffer.binding.rights == Rights.READ_ONLY
    return Resource("read-only-storage" if is_read_only else "storage", data)


def _fields(entry: Entry, launch: Launch) -> bytes:
    values = (
        uniform(launch.args[op.label.data], type_of(op.result)).astype(storage_dtype(type))
        if isinstance(op, ops.ParamOp)
        else np.uint32(_length(op, launch))
        for op, type in entry.fields
    )
    return b"".join(value.tobytes() for value in values)


def _check_features(
    kernel: ops.KernelOp, shader: Shader, target: Target, device: Device, timed: bool
) -> None:
    if "f16" in shader.extensions and "shader-f16" not in device.features:
        raise VyreError.at(location_of(kernel), f"{device.name} has no f16 type")
    if timed and "timestamp-query" not in device.features:
        raise VyreError.at(None, f"{device.name} has no timestamps, so it cannot time a kernel")
    if "subgroups" in shader.extensions and device.subgroup_width != target.lanes:
        op = next(op for op in walk(kernel) if isinstance(op, ops.SubgroupOp))
        width = device.subgroup_width
        found = f"its subgroups have {width}" if width else "it has no subgroups of a fixed width"
        message = (
            f"{device.name} cannot run '{op.name}' over the {target.lanes} lanes of {target.name}"
        )
        raise VyreError.at(location_of(op), f"{message}: {found}")


def _check_limits(kernel: ops.KernelOp, entry: Entry, launch: Launch, device: Device) -> None:
    sizes = [_bytes(buffer, launch) for buffer in entry.buffers]
    needs = entry.limits | {
        WORKGROUP_STORAGE: _shared_bytes(entry, launch),
        "maxComputeWorkgroupsPerDimension": max(launch.grid),
        **dict.fromkeys(("maxStorageBufferBindingSize", "maxBufferSize"), max(sizes, default=0)),
    }
    for limit, needed in needs.items():
        if needed > device.limit(limit):
            raise VyreError.at(
                location_of(kernel),
                f"'{kernel.sym_name.data}' needs a {limit} of {needed}, "
                f"but that of {device.name} is {device.limit(limit)}",
            )


def _check_aliases(kernel: ops.KernelOp, launch: Launch) -> None:
    writable = set(output_bindings(kernel))
    for binding, owner in owners(kernel, launch).items():
        if owner is not binding and writable & {binding, owner}:
            names = f"'{owner.label.data}' and '{binding.label.data}'"
            message = f"WebGPU cannot bind one written buffer twice, as {names}"
            raise VyreError.at(location_of(binding), message)


def _check_status(kernel: ops.KernelOp, entry: Entry, status: int, device: Device) -> None:
    if status == LOOP_CUT_SHORT:
        message = f"{device.name} stops loops once a thread has made 65,535 trips in all, as here"
        raise VyreError.at(location_of(kernel), message, "use a smaller launch, or a GPU")
    if status == OTHER_SUBGROUPS:
        message = f"{device.name} gave this kernel other subgroups than the target's"
        raise VyreError.at(location_of(kernel), message)
    if status:
        trap = entry.traps[status - 1]
        raise Trapped.at(location_of(trap), f"a thread trapped: {trap.message.data}")

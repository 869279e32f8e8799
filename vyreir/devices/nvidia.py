"""
Runs a kernel on an NVIDIA GPU.

Each timed launch starts from an emptied cache. The driver writes what a kernel prints, so timing
repeats it. After a trap or a fault, CUDA runs nothing more in the process.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial

from vyreir.devices import DeviceRun
from vyreir.devices.common import median_seconds, owners, supplied
from vyreir.devices.cuda_driver import DriverError, Gpu, Session, open_gpu
from vyreir.diagnostics import VyreError
from vyreir.dialect import ops
from vyreir.dialect.keywords import Rights
from vyreir.dialect.navigation import location_of, walk
from vyreir.dialect.semantics import to_storage, uniform
from vyreir.dialect.types import type_of
from vyreir.execution.launch import Launch, null_buffers, output_bindings
from vyreir.execution.outcomes import Trapped
from vyreir.formats.cuda.writer import Entry, write_file
from vyreir.hardware.targets import Target

_TRAP_STATUSES = ("CUDA_ERROR_ASSERT", "CUDA_ERROR_LAUNCH_FAILED", "CUDA_ERROR_ILLEGAL_INSTRUCTION")
_ADVICE = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": "run it with --device sim, which reports out-of-range accesses",
    "CUDA_ERROR_MISALIGNED_ADDRESS": "run it with --device sim, which reports misaligned accesses",
    "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE": "a grid barrier needs every workgroup resident",
}
_CACHE_CLEARING_BYTES = 256 << 20


def run(kernel: ops.KernelOp, launch: Launch, target: Target, timed: bool) -> DeviceRun:
    file = write_file([kernel], target)
    gpu = open_gpu()
    try:
        with gpu.session() as session:
            addresses = _upload(kernel, launch, session)
            once = launcher(kernel, launch, file.text, file.entries[0], addresses, session)
            once()
            session.wait()
            outputs = {
                each.label.data: session.download(addresses[each], supplied(each, launch))
                for each in output_bindings(kernel)
            }
            seconds = _time(kernel, launch, once, addresses, session) if timed else None
    except DriverError as error:
        raise _explained(error, kernel, gpu) from None
    return DeviceRun(outputs, seconds, gpu.name)


def _explained(error: DriverError, kernel: ops.KernelOp, gpu: Gpu) -> VyreError:
    traps = [op for op in walk(kernel) if isinstance(op, ops.TrapOp)]
    if traps and error.status in _TRAP_STATUSES:
        where = location_of(traps[0] if len(traps) == 1 else kernel)
        return Trapped.at(where, "a thread trapped", "--device sim tells which")
    message = f"{gpu.name} cannot run '{kernel.sym_name.data}': {error.diagnostics[0].message}"
    return VyreError.at(location_of(kernel), message, _ADVICE.get(error.status))


def _upload(kernel: ops.KernelOp, launch: Launch, session: Session) -> dict[ops.BindingOp, int]:
    addresses: dict[ops.BindingOp, int] = {}
    for binding, owner in owners(kernel, launch).items():
        if owner is binding:
            array = supplied(binding, launch)
            addresses[binding] = session.allocate(array.nbytes)
            session.upload(addresses[binding], array)
        addresses[binding] = addresses[owner]
    return addresses


def launcher(
    kernel: ops.KernelOp,
    launch: Launch,
    source: str,
    entry: Entry,
    addresses: dict[ops.BindingOp, int],
    session: Session,
) -> Callable[[], None]:
    """
    Compiles `source` and fills its variables, to which their `addresses` then lead.
    Each call of the result queues one launch.
    """
    unsized = [each for each in kernel.bindings if each.buffer.length is None]
    shared_bytes = entry.shared_bytes({b.label.data: supplied(b, launch).size for b in unsized})
    _check_limits(kernel, launch, entry.static_shared_bytes + shared_bytes, session.gpu)
    module = session.load(source)
    # The entry may describe a copy of the kernel.
    own = {each.label: each for each in kernel.bindings}
    for binding, symbol in entry.variables.items():
        copy, variable = addresses.get(own[binding.label]), session.symbol(module, symbol)
        session.upload(variable, supplied(binding, launch))
        addresses |= {each: variable for each, at in addresses.items() if at == copy}
    null = null_buffers(kernel, launch)
    arguments = [
        struct.pack("<Q", 0 if op.label.data in null else addresses[own[op.label]])
        if isinstance(op, ops.BindingOp)
        else _value(op, launch)
        for op in entry.arguments
    ]
    arguments += [struct.pack("<I", supplied(each, launch).size) for each in entry.lengths]
    shape = (launch.grid, kernel.workgroup_size)
    return session.launcher(
        module, entry.name, *shape, arguments, shared_bytes, entry.is_cooperative
    )


def _value(param: ops.ParamOp, launch: Launch) -> bytes:
    type = type_of(param.result)
    return to_storage(uniform(launch.args[param.label.data], type), type).tobytes()


def _check_limits(kernel: ops.KernelOp, launch: Launch, shared_bytes: int, gpu: Gpu) -> None:
    needs = [
        (f"workgroups along {axis}", size, f"MAX_GRID_DIM_{axis.upper()}")
        for axis, size in zip("xyz", launch.grid, strict=True)
    ]
    needs.append(("bytes of shared memory", shared_bytes, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
    for what, needed, attribute in needs:
        if needed > (limit := gpu.attribute(attribute)):
            message = f"the launch needs {needed} {what}, but {gpu.name} allows {limit}"
            raise VyreError.at(location_of(kernel), message)


def _time(
    kernel: ops.KernelOp,
    launch: Launch,
    once: Callable[[], None],
    addresses: dict[ops.BindingOp, int],
    session: Session,
) -> float:
    """Every launch starts from the first contents, since a kernel's work may depend on them."""
    restores = []
    for binding in output_bindings(kernel):
        if binding.rights == Rights.READ_WRITE or binding.may_alias:
            array = supplied(binding, launch)
            kept = session.allocate(array.nbytes)
            session.upload(kept, array)
            restores.append(partial(session.copy, addresses[binding], kept, array.nbytes))
    timer = cold_timer(session, *restores)
    return median_seconds(lambda: timer(once))


def cold_timer(
    session: Session, *restores: Callable[[], None]
) -> Callable[[Callable[[], None]], float]:
    """
    A function that times some work once, after the copies that `restores` queue.

    A large copy goes first. It empties the cache, and keeps the GPU busy while the launch is
    queued, so that the time holds none of Python's.
    """
    size = min(4 * session.gpu.attribute("L2_CACHE_SIZE"), _CACHE_CLEARING_BYTES)
    scratch = session.allocate(2 * size)

    def seconds(work: Callable[[], None]) -> float:
        for restore in restores:
            restore()
        session.copy(scratch, scratch + size, size)
        return session.seconds(work)

    return seconds

"""
What running is like on every device.

Outputs are those of one launch, even when many are timed. Bandwidth counts a buffer once if it is
read and once if it is written.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from statistics import median
from typing import Any

from vyreir.diagnostics import VyreError
from vyreir.dialect.arithmetic import Array
from vyreir.dialect.navigation import location_of
from vyreir.dialect.ops import BindingOp, KernelOp
from vyreir.dialect.semantics import storage_dtype
from vyreir.execution.launch import Launch

_WARM_UPS = 3
_FEWEST_LAUNCHES, _MOST_LAUNCHES = 5, 51
_ENOUGH_SECONDS = 1.0


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        message = f"the device '{extra}' needs the Python package '{module}', which is missing"
        raise VyreError.at(None, message, f"pip install 'vyreir[{extra}]'") from None


def supplied(binding: BindingOp, launch: Launch) -> Array:
    """Checked, since a device that is given too short a buffer reads past its end."""
    name, length = binding.label.data, binding.buffer.length
    if name not in launch.buffers:
        raise VyreError.at(location_of(binding), f"the launch has no buffer '{name}'")
    array = launch.buffers[name]
    dtype = storage_dtype(binding.buffer.element)
    if array.dtype != dtype or array.ndim != 1 or length not in (None, array.size):
        expected = f"a flat array of {dtype}" + ("" if length is None else f", {length} long")
        message = f"the buffer '{name}' is {array.shape} of {array.dtype}, expected {expected}"
        raise VyreError.at(location_of(binding), message)
    return array


def owners(kernel: KernelOp, launch: Launch) -> dict[BindingOp, BindingOp]:
    """Whose memory each external binding uses: `may_alias` ones given one array share it."""
    first: dict[int, BindingOp] = {}
    return {
        each: first.setdefault(id(supplied(each, launch)), each) if each.may_alias else each
        for each in kernel.bindings
        if each.is_external
    }


def median_seconds(launch_once: Callable[[], float]) -> float:
    """`launch_once` restores the buffers, launches, and gives the time on the device's clock."""
    for _ in range(_WARM_UPS):
        launch_once()
    times: list[float] = []
    while len(times) < (_MOST_LAUNCHES if sum(times) < _ENOUGH_SECONDS else _FEWEST_LAUNCHES):
        times.append(launch_once())
    return median(times)

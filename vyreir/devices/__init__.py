"""Running a kernel on a real device, through the interpreter's interface."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from vyreir.diagnostics import VyreError, one_of

if TYPE_CHECKING:
    from vyreir.dialect.arithmetic import Array
    from vyreir.dialect.ops import KernelOp
    from vyreir.execution.launch import Launch
    from vyreir.hardware.targets import Target

DEVICES = {"wgpu": "webgpu", "cuda": "nvidia"}
"""Each is also the name of an extra. The values are the modules that run them."""


class DeviceRun(NamedTuple):
    outputs: dict[str, Array]
    """The final contents of each writable global buffer, after one launch."""
    seconds: float | None
    """The kernel's median time after a warm-up, if it was asked for."""
    device_name: str


def run_on(
    device: str, kernel: KernelOp, launch: Launch, target: Target, timed: bool = False
) -> DeviceRun:
    """A VyreError says what to install, what the device cannot run, or that a thread trapped."""
    if device not in DEVICES:
        raise VyreError.at(None, f"unknown device '{device}', expected {one_of(DEVICES)}")
    result: DeviceRun = import_module(f"{__name__}.{DEVICES[device]}").run(
        kernel, launch, target, timed
    )
    return result

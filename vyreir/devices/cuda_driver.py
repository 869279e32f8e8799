"""NVIDIA's compiler and driver, through its own Python bindings."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np

from vyreir.devices.common import import_extra
from vyreir.diagnostics import Diagnostic, VyreError
from vyreir.dialect.arithmetic import Array
from vyreir.dialect.ops import Dims

_INSTALL = "pip install 'vyreir[cuda]'"
_NO_GPU = "it needs an NVIDIA GPU and a driver for CUDA 13 (release 580 or later)"


class DriverError(VyreError):
    def __init__(self, function: str, status: str) -> None:
        super().__init__(Diagnostic("error", f"{function} failed: {status}"))
        self.status = status
        """Such as `CUDA_ERROR_OUT_OF_MEMORY`."""


@lru_cache(maxsize=16)
def compile_source(source: str, architecture: str) -> bytes:
    """A cubin, from NVRTC. It needs no GPU."""
    nvrtc = import_extra("cuda.bindings.nvrtc", "cuda")
    try:
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    except RuntimeError:
        raise VyreError.at(None, "NVIDIA's compiler, NVRTC, was not found", _INSTALL) from None
    try:
        folders = _header_folders() if "#include" in source else []
        options = [f"--gpu-architecture={architecture}", *(f"-I{each}" for each in folders)]
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(options), list(map(os.fsencode, options))
        )
        if status:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            reason = " ".join(log.decode(errors="replace").replace("\0", "").split())
            raise VyreError.at(None, f"NVRTC cannot compile for {architecture}: {reason}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _header_folders() -> list[str]:
    find = import_extra("cuda.pathfinder", "cuda").find_nvidia_header_directory
    folders = [find(library) for library in ("cudart", "cccl")]
    if not all(folders):
        raise VyreError.at(None, "the CUDA headers were not found", _INSTALL)
    return folders


class Gpu:
    """The first visible GPU. `CUDA_VISIBLE_DEVICES` chooses it."""

    def __init__(self) -> None:
        self.api = import_extra("cuda.bindings.driver", "cuda")
        try:
            self.call("cuInit", 0)
            self._device = self.call("cuDeviceGet", 0)
        except (RuntimeError, DriverError) as error:
            why = f" ({error.status})" if isinstance(error, DriverError) else ""
            raise VyreError.at(None, f"no CUDA device was found{why}", _NO_GPU) from None
        self.name: str = self.call("cuDeviceGetName", 256, self._device).split(b"\0")[0].decode()
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{each}") for each in ("MAJOR", "MINOR"))
        self.architecture = f"sm_{major}{minor}"
        self._context: Any = None

    def call(self, function: str, *args: Any) -> Any:
        """The results of a function of the driver's API, or a DriverError."""
        status, *results = getattr(self.api, function)(*args)
        if status:
            raise DriverError(function, status.name)
        return results[0] if len(results) == 1 else results

    def attribute(self, name: str) -> int:
        which = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.call("cuDeviceGetAttribute", which, self._device))

    @contextmanager
    def session(self) -> Iterator[Session]:
        if self._context is None:
            self._context = self.call("cuDevicePrimaryCtxRetain", self._device)
        self.call("cuCtxSetCurrent", self._context)
        try:
            self.call("cuCtxSynchronize")
        except DriverError as error:
            message = f"an earlier kernel faulted on {self.name} ({error.status})"
            raise VyreError.at(None, message, "CUDA runs no more in this process") from None
        with ExitStack() as cleanup:
            yield Session(self, cleanup)

    def release(self) -> None:
        """Give up the GPU until the next session. In exclusive mode it serves one process."""
        if self._context is not None:
            self._context = None
            self.api.cuDevicePrimaryCtxRelease(self._device)


open_gpu = cache(Gpu)


class Session:
    """Modules and memory that are freed together."""

    def __init__(self, gpu: Gpu, cleanup: ExitStack) -> None:
        self.gpu, self._call, self._cleanup = gpu, gpu.call, cleanup
        self._events = [self._owned("cuEventCreate", "cuEventDestroy", 0) for _ in range(2)]

    def _owned(self, create: str, destroy: str, *args: Any) -> Any:
        handle = self._call(create, *args)
        # After a fault every call fails, and the first failure is the one to report.
        self._cleanup.callback(getattr(self.gpu.api, destroy), handle)
        return handle

    def load(self, source: str) -> Any:
        return self.load_cubin(compile_source(source, self.gpu.architecture))

    def load_cubin(self, cubin: bytes) -> Any:
        return self._owned("cuModuleLoadData", "cuModuleUnload", cubin)

    def allocate(self, size: int) -> int:
        return int(self._owned("cuMemAlloc", "cuMemFree", max(size, 1)))

    def symbol(self, module: Any, name: str) -> int:
        return int(self._call("cuModuleGetGlobal", module, name.encode())[0])

    def upload(self, address: int, array: Array) -> None:
        if array.size:
            flat = np.ascontiguousarray(array)
            self._call("cuMemcpyHtoD", address, flat.ctypes.data, flat.nbytes)

    def download(self, address: int, like: Array) -> Array:
        array = np.empty(like.shape, like.dtype)
        if array.size:
            self._call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)
        return array

    def copy(self, destination: int, source: int, size: int) -> None:
        """From one address on the device to another."""
        if size:
            self._call("cuMemcpyDtoDAsync", destination, source, size, 0)

    def launcher(
        self,
        module: Any,
        name: str,
        grid: Dims,
        block: Dims,
        arguments: Sequence[bytes],
        shared_bytes: int = 0,
        cooperative: bool = False,
    ) -> Callable[[], None]:
        """A function that queues one launch."""
        function = self._call("cuModuleGetFunction", module, name.encode())
        if shared_bytes:
            attributes = self.gpu.api.CUfunction_attribute
            most = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call("cuFuncSetAttribute", function, most, shared_bytes)
        values = [ctypes.create_string_buffer(each, 8) for each in arguments]

        def launch() -> None:
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            shape = (function, *grid, *block, shared_bytes, 0, ctypes.addressof(pointers))
            if cooperative:
                self._call("cuLaunchCooperativeKernel", *shape)
            else:
                self._call("cuLaunchKernel", *shape, 0)

        return launch

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def seconds(self, work: Callable[[], None]) -> float:
        """How long the GPU spends on what `work` queues."""
        start, end = self._events
        self._call("cuEventRecord", start, 0)
        work()
        self._call("cuEventRecord", end, 0)
        self._call("cuEventSynchronize", end)
        return float(self._call("cuEventElapsedTime", start, end)) / 1000

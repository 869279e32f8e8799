"""
The headers that `prelude/` stands in for. They come first, so a toolkit's own are never read.

The stand-in for torch has `Tensor`, packed accessors, `c10::Half` and the `AT_DISPATCH_*` macros,
each of whose types gives an instance. It has not been compared with torch's own headers. cub's
storage is declared at least as large as cub's own. Under HIP, hipCUB is cub, and the shuffles and
votes of a 64-lane wave are opaque.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import Target

FOLDER = Path(__file__).with_name("prelude") / "include"
MISSING = FOLDER / "missing"
"""These come last instead, and count only where the true ones are not found."""
_HIP = "hip/hip_runtime.h"


def _each(pattern: str, names: str) -> str:
    return " ".join(map(pattern.format, names.split()))


# Other names of each file in that folder. The first are all in the prelude itself.
_ALIASES = {
    "": """cuda_runtime.h cuda_runtime_api.h cuda_device_runtime_api.h vector_types.h
        vector_functions.h device_launch_parameters.h device_functions.h cuComplex.h cufft.h
        builtin_types.h driver_types.h driver_functions.h device_types.h host_defines.h
        library_types.h math_functions.h device_atomic_functions.h sm_20_atomic_functions.h
        sm_30_intrinsics.h sm_32_intrinsics.h sm_60_atomic_functions.h sm_61_intrinsics.h
        texture_types.h surface_types.h channel_descriptor.h
        cooperative_groups.h cooperative_groups/reduce.h cooperative_groups/scan.h""",
    "assert.h": "cassert cuda/std/cassert",
    "float.h": "cfloat cuda/std/cfloat",
    "stdint.h": "cstdint cinttypes inttypes.h",
    "tuple": "array",
    "iterator": "algorithm memory numeric",
    "string": "iostream ostream sstream stdexcept",
    "curand_kernel.h": "curand_philox4x32_x.h curand_uniform.h curand_normal.h",
    "cuda_fp4.h": "cuda_fp6.h",
    "cuda_pipeline_primitives.h": "cuda_pipeline.h cuda_awbarrier_primitives.h",
    "cuda/atomic": "cuda/std/atomic",
    "cuda/functional": _each(
        "cuda/{}",
        """cmath std/array std/bit std/climits std/cmath std/cstddef std/cstdint std/functional
        std/limits std/tuple std/type_traits std/utility""",
    ),
    "cub/cub.cuh": _each(
        "cub/{}.cuh",
        """block/block_discontinuity block/block_exchange block/block_histogram block/block_load
        block/block_merge_sort block/block_radix_sort block/block_reduce block/block_scan
        block/block_adjacent_difference block/block_shuffle warp/warp_exchange util_math util_macro
        block/block_store warp/warp_load warp/warp_reduce warp/warp_scan warp/warp_store
        thread/thread_load thread/thread_operators thread/thread_store util_ptx util_type version
        device/device_radix_sort device/device_reduce device/device_scan device/device_select""",
    ),
    "thrust/functional.h": _each(
        "thrust/{}.h",
        """binary_search copy count device_ptr device_vector distance execution_policy extrema fill
        find for_each host_vector pair reduce scan sequence sort swap transform tuple unique
        iterator/counting_iterator""",
    ),
    "missing/torch/extension.h": _each(
        "missing/{}",
        """torch/all.h torch/types.h torch/torch.h torch/script.h torch/library.h torch/python.h
        torch/cuda.h torch/serialize/tensor.h ATen/ATen.h ATen/Tensor.h ATen/TensorUtils.h
        ATen/Dispatch.h ATen/AccumulateType.h ATen/OpMathType.h ATen/core/Tensor.h
        ATen/core/TensorAccessor.h ATen/cuda/CUDAContext.h ATen/cuda/Exceptions.h
        ATen/cuda/CUDAGraphsUtils.cuh ATen/cuda/CUDAGeneratorImpl.h ATen/cuda/PhiloxUtils.cuh
        ATen/cuda/detail/KernelUtils.h ATen/cuda/NumericLimits.cuh
        c10/macros/Macros.h c10/core/ScalarType.h
        c10/cuda/CUDAGuard.h c10/cuda/CUDAStream.h c10/cuda/CUDAException.h
        c10/cuda/CUDAMathCompat.h c10/util/Half.h c10/util/BFloat16.h c10/util/Float8_e4m3fn.h
        c10/util/Float8_e4m3fnuz.h c10/util/Exception.h c10/util/Optional.h c10/util/complex.h""",
    ),
    "missing/ATen/cuda/detail/TensorInfo.cuh": "missing/ATen/cuda/detail/IndexUtils.cuh",
    "missing/ATen/cuda/Atomic.cuh": _each(
        "missing/{}", "ATen/cuda/CUDAApplyUtils.cuh THC/THCAtomics.cuh"
    ),
    _HIP: _each(
        "hip/hip_{}.h",
        "bf16 bfloat16 common complex cooperative_groups fp16 runtime_api vector_types version",
    ),
}
_TEXTS = {
    **{
        alias: f"#include <{header}>" if header else ""
        for header, aliases in _ALIASES.items()
        for alias in aliases.split()
    },
    "hipcub/hipcub.hpp": "#include <cub/cub.cuh>\nnamespace hipcub = cub;",
    "nccl.h": "typedef struct ncclComm *ncclComm_t;",
    "thrust/complex.h": "#pragma once\n#include <complex>\nVYRE_COMPLEX(thrust, 2)",
    "cuda/std/complex": "#pragma once\n#include <cuda/functional>\n#include <complex>\n"
    "VYRE_COMPLEX(cuda::std, 2)",
}
UNSAVED = {name: f"#pragma clang system_header\n{text}\n".encode() for name, text in _TEXTS.items()}
"""By their names in the folder, which has no such files."""

# Those that need not be found.
_C_HEADERS = """assert ctype errno fenv float inttypes limits locale math setjmp signal stdarg
    stdbool stddef stdint stdio stdlib string time wchar"""
_OTHER_HEADERS = """dirent.h dlfcn.h fcntl.h getopt.h glob.h libgen.h malloc.h memory.h omp.h
    arpa/inet.h netinet/in.h pthread.h sched.h strings.h unistd.h
    algorithm any array atomic bit bitset
    charconv chrono complex concepts condition_variable deque exception execution filesystem format
    forward_list fstream functional future initializer_list iomanip ios iosfwd iostream istream
    iterator list map memory mutex new numbers numeric optional ostream queue random ranges ratio
    regex set shared_mutex span sstream stack stdexcept streambuf string_view system_error thread
    tuple type_traits typeindex typeinfo unordered_map unordered_set utility valarray variant vector
    version"""
_LIBRARY_HEADER = re.compile(
    r"(sys/|cu(blas|rand|sparse|solver|dnn|fft|tensor)|cuda_?(profiler|gl|egl|GL|EGL|Typedefs)"
    r"|nccl|nv(ml|rtc|ToolsExt))\w*\.h|(nvtx3|thrust|cub|cuda/std)/.*|cuda/ptx"
)


def is_standard(header: str) -> bool:
    """Or a library of the toolkit's. Neither is the user's to supply."""
    stem = header.removesuffix(".h")
    is_c = any(stem in (name, f"c{name}") for name in _C_HEADERS.split())
    return is_c or header in _OTHER_HEADERS.split() or bool(_LIBRARY_HEADER.fullmatch(header))


def is_built_in(path: str) -> bool:
    """Whether the file is the prelude's, or stands in for one of the toolkit's."""
    return Path(path).is_relative_to(Path(__file__).parent)


def is_stand_in(path: str) -> bool:
    """Whether the file is one of ours that counts only where it is included."""
    return Path(path).is_relative_to(FOLDER)


def is_found(header: str, options: ReadOptions) -> bool:
    """Whether `#include <header>` finds anything."""
    paths = (os.path.join(folder, header) for folder in (str(FOLDER), *options.include_dirs))
    return header in UNSAVED or any(map(os.path.isfile, paths))


def hip_flags(file: str, target: Target) -> list[str]:
    """A `.hip` file is HIP from its first line, and any other from where it includes HIP."""
    is_hip, is_amd = file.lower().endswith(".hip"), target.name.startswith("gfx")
    flags = [f"-D__VYRE_WAVE={target.lanes}"] if is_amd else []
    if is_hip and is_amd:
        flags += [f"-D__{target.name}__", f"-D__{target.name[:-2].upper()}__"]
    return [*flags, "-include", str(FOLDER / _HIP)] if is_hip else flags

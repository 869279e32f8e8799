"""The headers that `prelude/` stands in for. They come first, so a toolkit's own are never read."""

from __future__ import annotations

from pathlib import Path

from vyreir.hardware.targets import Target

FOLDER = Path(__file__).with_name("prelude") / "include"
_HIP = "hip/hip_runtime.h"


def _each(pattern: str, names: str) -> str:
    return " ".join(map(pattern.format, names.split()))


# Other names of each file in that folder. The first are all in the prelude itself.
_ALIASES = {
    "": """cuda_runtime.h cuda_runtime_api.h cuda_device_runtime_api.h vector_types.h
        vector_functions.h device_launch_parameters.h device_functions.h cuComplex.h cufft.h
        cooperative_groups.h cooperative_groups/reduce.h cooperative_groups/scan.h""",
    "assert.h": "cassert cuda/std/cassert",
    "float.h": "cfloat cuda/std/cfloat",
    "stdint.h": "cstdint cinttypes inttypes.h",
    "tuple": "array",
    "cuda_fp4.h": "cuda_fp6.h",
    "cuda_pipeline_primitives.h": "cuda_pipeline.h cuda_awbarrier_primitives.h",
    "cuda/atomic": "cuda/std/atomic",
    "cuda/functional": _each(
        "cuda/std/{}",
        "array bit climits cmath cstddef cstdint functional limits tuple type_traits utility",
    ),
    "cub/cub.cuh": _each(
        "cub/{}.cuh",
        """block/block_discontinuity block/block_exchange block/block_histogram block/block_load
        block/block_merge_sort block/block_radix_sort block/block_reduce block/block_scan
        block/block_store warp/warp_load warp/warp_reduce warp/warp_scan warp/warp_store
        thread/thread_load thread/thread_operators thread/thread_store util_ptx util_type version
        device/device_radix_sort device/device_reduce device/device_scan device/device_select""",
    ),
    "thrust/functional.h": _each(
        "thrust/{}.h",
        """binary_search copy count device_ptr device_vector distance execution_policy extrema fill
        find for_each host_vector pair reduce scan sequence sort swap transform tuple unique""",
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
}
UNSAVED = {name: f"#pragma clang system_header\n{text}\n".encode() for name, text in _TEXTS.items()}
"""By their names in the folder, which has no such files."""


def hip_flags(file: str, target: Target) -> list[str]:
    """A `.hip` file is HIP from its first line, and any other from where it includes HIP."""
    is_hip, is_amd = file.lower().endswith(".hip"), target.name.startswith("gfx")
    flags = [f"-D__VYRE_WAVE={target.lanes}"] if is_amd else []
    if is_hip and is_amd:
        flags += [f"-D__{target.name}__", f"-D__{target.name[:-2].upper()}__"]
    return [*flags, "-include", str(FOLDER / _HIP)] if is_hip else flags

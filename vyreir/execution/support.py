"""Refuses a kernel that uses an instruction which its target lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator

from xdsl.ir import Operation

from vyreir.diagnostics import VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import location_of, walk
from vyreir.hardware.targets import TARGETS, Target

# The first `__CUDA_ARCH__` that has each. Volta has a wmma, but spreads it over the lanes in
# another way.
_TURING, _AMPERE, _ADA, _HOPPER = 750, 800, 890, 900
_TURING_PRODUCTS = {("m16n8k8", "f16"), ("m8n8k16", "si8"), ("m8n8k16", "ui8")}
_AMPERE_ELEMENTS = ("bf16", "tf32")
# Of the PTX that is read as `vyre.opaque`. The first pattern that matches decides.
_FIRST_WITH = {
    r"(cp|cp\.reduce)\.async\.bulk|fence\.proxy\.async": _HOPPER,
    r"mbarrier\..*(try_wait|expect_tx|complete_tx)": _HOPPER,
    r"mma\..*\.(e4m3|e5m2)": _ADA,
    r"(cp\.async\.)?mbarrier\.|mma\.sp|mma\..*\.(m16n8k(16|32|64|128|256)|f64)": _AMPERE,
    r"movmatrix\.|mma\..*\.(m16n8k8|m8n8k(16|32|128))": _TURING,
}
# Later GPUs dropped these. A target without its `a` is the same GPU, and may be the default.
_ONLY_ON = {"wgmma": (900,), "tcgen05": (1000, 1030, 1100)}


def require_instructions(kernel: ops.KernelOp, target: Target) -> None:
    for op, needs, arch in _lacking(kernel, target):
        message = f"{needs}, and the target is {target.name}"
        advice = f"add --target sm_{arch // 10}{'' if needs.endswith('later') else 'a'}"
        raise VyreError.at(location_of(op), message, advice)


def target_for(kernel: ops.KernelOp, target: Target) -> Target:
    """One that cannot run a kernel's PTX gives way to the one that it was compiled for."""
    own = TARGETS.get(kernel.ptx_target.data) if kernel.ptx_target else None
    if own is None or own.cuda_arch is None or own.cuda_arch == target.cuda_arch:
        return target
    if not own.cuda_suffix and own.cuda_arch < (target.cuda_arch or 0):
        return target
    return own if target.habits else own.as_written()


def with_instructions(kernel: ops.KernelOp, target: Target) -> Target:
    """The same costs, for text that is built only for another GPU."""
    needed = [arch for *_, arch in _lacking(kernel, target)]
    return target._replace(cuda_arch=max(needed)) if needed else target


def _lacking(kernel: ops.KernelOp, target: Target) -> Iterator[tuple[Operation, str, int]]:
    """Each such op, what it needs in words, and the first `__CUDA_ARCH__` that has it."""
    arch = target.cuda_arch or 0
    for op in walk(kernel):
        if isinstance(op, (ops.TensorOp, ops.OpaqueOp)):
            name, first = _instruction(op)
            if (only := _ONLY_ON.get(name.partition(".")[0])) and arch not in only:
                yield op, f"{name} needs " + " or ".join(f"sm_{n // 10}a" for n in only), only[0]
            elif arch < first:
                yield op, f"{name} needs sm_{first // 10} or later", first


def _instruction(op: ops.TensorOp | ops.OpaqueOp) -> tuple[str, int]:
    if isinstance(op, ops.OpaqueOp):
        name = op.source_name.data
        return name, next((n for each, n in _FIRST_WITH.items() if re.match(each, name)), 0)
    if isinstance(op, ops.MatrixOp):
        return op.INSTRUCTION, _HOPPER if isinstance(op, ops.StMatrixOp) else _TURING
    if isinstance(op, ops.MmaOp) and not op.is_wmma:
        product = op.shape.data, op.a_element.data
        name = "mma.sync {} of {}".format(*product)
        return name, _TURING if product in _TURING_PRODUCTS else _AMPERE
    if isinstance(op, (ops.FragmentOp, ops.MmaOp)):
        fragment = op.fragment if isinstance(op, ops.FragmentOp) else op.fragments[0]
        is_new = fragment.element in _AMPERE_ELEMENTS or fragment.shape == "m16n16k8"
        return f"wmma {fragment.shape} of {fragment.element}", _AMPERE if is_new else _TURING
    return "cp.async", _AMPERE

"""The example kernels, as they are written and as `optimize-memory` leaves them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from vyreir import formats
from vyreir.diagnostics import Source, VyreError, did_you_mean
from vyreir.dialect.navigation import only_kernel
from vyreir.dialect.ops import KernelOp
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import Target
from vyreir.transforms.pipeline import Pipeline
from vyreir.transforms.registry import PassRegistry

ROOT = Path(__file__).resolve().parents[2]


def names(chosen: Sequence[str]) -> list[str]:
    """All of them if none is chosen."""
    known = sorted(path.stem for path in (ROOT / "examples").glob("*.vyre"))
    for name in chosen:
        if name not in known:
            raise VyreError.at(None, f"there is no example '{name}'", did_you_mean(name, known))
    return list(chosen) or known


def before_and_after(
    name: str, target: Target, options: ReadOptions | None = None
) -> tuple[KernelOp, KernelOp]:
    source = Source.read(ROOT / "examples" / f"{name}.vyre")
    before = formats.read(source, None, options or ReadOptions(), print)
    after = before.clone()
    for each in PassRegistry().parse("optimize-memory"):
        Pipeline(after, target, print, remarks=False, check=False).run(each)
    return only_kernel(before), only_kernel(after)

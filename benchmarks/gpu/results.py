"""The kernels that the tests run over a mock driver, and those it cannot run, on the real GPU."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from helpers import cases
from helpers import tensor_kernels as tk
from helpers.cases import Case
from vyreir.devices import run_on
from vyreir.diagnostics import VyreError
from vyreir.dialect.navigation import only_kernel
from vyreir.dialect.semantics import to_storage, uniform
from vyreir.execution.launch import prepare_launch
from vyreir.hardware.targets import Target

_MAJORS = ("row_major", "col_major")


def _with_small_numbers(name: str, text: str, **given: np.ndarray) -> Case:
    """Their products are exact, so the order in which a GPU adds them cannot show."""
    kernel, random = only_kernel(tk.module_of([text])), np.random.default_rng(0)
    for each in kernel.bindings:
        if each.access.data == "read_only" and each.label.data not in given:
            numbers, type = random.integers(0, 5, each.buffer.length), each.buffer.element
            given[each.label.data] = np.concatenate(
                [to_storage(uniform(n, type), type).ravel() for n in numbers.tolist()]
            )
    return Case(name, kernel, prepare_launch(kernel, cases.TARGET, given))


def _tensor() -> Iterator[Case]:
    for kinds in tk.MMA:
        given = {}
        for name, part in zip("abc", tk.fragments(*kinds), strict=True):
            count = 32 * part.registers * 4 // part.type.bytes
            numbers = np.random.default_rng(ord(name)).integers(0, 5, count)
            given[name] = tk.stored(numbers, part.element).view(np.uint32)
        yield _with_small_numbers(f"mma {' '.join(kinds)}", tk.mma_kernel(*kinds), **given)
    for kinds, major, space in itertools.product(tk.WMMA, _MAJORS, ("global", "shared")):
        text = tk.wmma_kernel(*kinds, (major,) * 3, space)
        yield _with_small_numbers(f"wmma {' '.join(kinds)} {major} {space}", text)
    for count, loaded, kept in itertools.product((1, 2, 4), *[("", "{transposed}")] * 2):
        text = tk.matrices_kernel(count, loaded, kept)
        yield _with_small_numbers(f"{count} matrices {loaded}{kept}", text)
    for size in (4, 8, 16):
        yield _with_small_numbers(f"zero fill of {size}", tk.zero_fill_kernel(size))
    for stages in (2, 3, 4):
        yield _with_small_numbers(f"{stages} stages", tk.staged_kernel(stages))


GROUPS: dict[str, Callable[[], Iterable[Case]]] = {
    "Every op on the edges of every type": cases.for_cuda,
    "The examples": lambda: (case for name in cases.TEXTBOOK for case in cases.textbook(name)),
    "Generated kernels": lambda: cases.generated(range(10)),
    "Tensor-core ops and asynchronous copies": _tensor,
    "vyre-lower's kernels that have no race": lambda: (
        case for path in cases.real_paths(race_free=True) for case in cases.real(path)
    ),
}


def fault(case: Case, target: Target) -> str | None:
    """How the GPU's result differs from the interpreter's, if it does."""
    try:
        difference = cases.difference(
            case, run_on("cuda", case.kernel, case.launch, target).outputs
        )
    except VyreError as error:
        return f"{case.name}: {error.diagnostics[0].message}"
    return difference and f"{case.name}: {difference}"

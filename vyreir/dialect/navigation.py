"""Finding one's way around a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from vyreir.diagnostics import Location, VyreError
from vyreir.dialect.collecting import reachable
from vyreir.dialect.keywords import Reach
from vyreir.dialect.locations import first_line
from vyreir.dialect.ops import Access, BarrierOp, KernelOp, VyreOp, YieldOp, memory_accesses


def kernels(module: ModuleOp) -> list[KernelOp]:
    return [op for op in module.ops if isinstance(op, KernelOp)]


def require_kernels(module: ModuleOp) -> list[KernelOp]:
    """The kernels of a module that has to hold some."""
    if not (found := kernels(module)):
        raise VyreError.at(location_of(module), "the input holds no kernel")
    return found


def only_kernel(module: ModuleOp) -> KernelOp:
    """The kernel of a module that has to hold exactly one."""
    found = require_kernels(module)
    if len(found) > 1:
        names = ", ".join(kernel.sym_name.data for kernel in found)
        message = f"the input holds {len(found)} kernels: {names}"
        raise VyreError.at(location_of(found[1]), message, "choose one with --kernel NAME")
    return found[0]


def walk(root: Operation) -> list[Operation]:
    """The ops inside `root`, in reading order. Unlike xDSL's walk, depth costs nothing."""
    found: list[Operation] = []

    def visit(parent: Operation) -> None:
        for region in parent.regions:
            for op in region.block.ops:
                found.append(op)
                if op.regions:
                    visit(op)

    visit(root)
    return found


def accesses_in(root: Operation) -> list[Access]:
    """In reading order."""
    return [access for op in walk(root) for access in memory_accesses(op)]


def has_barrier(root: Operation, reach: Reach) -> bool:
    return any(type(op) is BarrierOp and op.reach == reach for op in walk(root))


def ancestors(op: Operation) -> Iterator[Operation]:
    """The ops around `op`, from the nearest out to its kernel."""
    while type(op) is not KernelOp and (parent := op.parent_op()) is not None:
        yield parent
        op = parent


def with_ancestors(inner: Iterable[Operation]) -> set[Operation]:
    """The ops and all those round them."""
    return set(reachable(inner, lambda op: islice(ancestors(op), 1)))


def yielded(block: Block) -> tuple[SSAValue, ...]:
    last = block.last_op
    return tuple(last.operands) if isinstance(last, YieldOp) else ()


def location_of(op: Operation) -> Location | None:
    place = op.written_at if isinstance(op, VyreOp) else op.location
    return place if isinstance(place, Location) else first_line(place)


def set_name(value: SSAValue, name: str | None) -> None:
    """Name a value exactly. Anything that is no valid name leaves it to be numbered."""
    if name and name.isascii() and SSAValue.is_valid_name(name):
        # xDSL drops one trailing `_N` from a hint, so give it one to drop.
        value.name_hint = f"{name}_0"

"""
How large kernels will be, told before any is lowered, since lowering a million ops takes minutes.

An op is reckoned for each statement, operator, subscript and comma, with macros expanded and calls
inlined. Code that turns out to be dead counts too.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from vyreir.diagnostics.limits import MAX_OPS
from vyreir.formats.cuda.importer.cursors import Node

DEEPEST_CALL = 64
_OP = re.compile(r"[;,\[]|[-+*/%&|^<>=!~?]+")


def first_past_the_limit(kernels: Sequence[Node]) -> Node | None:
    """The kernel that takes their total over the limit on ops."""
    # The first measure needs no walk of the tree, which for a huge kernel is itself slow.
    for measure in (_as_written, partial(_as_inlined, known={})):
        total = 0
        for kernel in kernels:
            total += measure(kernel)
            if total > MAX_OPS:
                return kernel
    return None


def _as_written(function: Node) -> int:
    return _OP.subn("", function.printed)[1]


def _as_inlined(function: Node, known: dict[Node, int], depth: int = 0) -> int:
    """A recursive call counts once: only lowering shows how far it goes."""
    if function not in known and depth <= DEEPEST_CALL:
        size = known[function] = _as_written(function)
        for node in function.walk() if size <= MAX_OPS else ():
            callee = node.referenced if node.kind == "CallExpr" else None
            if callee and callee.definition and callee.definition.body:
                size += 1 + _as_inlined(callee.definition, known, depth + 1)
                if size > MAX_OPS:
                    break
        known[function] = size
    return known.get(function, 0)

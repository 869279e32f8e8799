"""The special registers that do not come from the launch."""

from __future__ import annotations

import re

from vyreir.dialect.fragments import WARP
from vyreir.dialect.types import I1, UI32, UI64
from vyreir.formats.drafting.draft import Value
from vyreir.formats.ptx.machine import Machine

_UNKNOWN = {
    UI64: r"%(clock64|globaltimer|gridid|current_graph_exec|pm\d_64)",
    I1: r"%is_explicit_cluster",
    UI32: r"""%(n?warpid|n?smid|clock(_hi)?|globaltimer_(lo|hi)|pm\d|envreg\d+|n?clusterid\.[xyz]
        |cluster_n?(ctaid\.[xyz]|ctarank)|(total|aggr|dynamic)_smem_size|reserved_smem_offset_\w+)""",
}


def special_register(machine: Machine, name: str) -> Value | None:
    """Those of time and of the hardware's places are opaque."""
    draft = machine.draft
    if name == "WARP_SZ":
        return draft.const(WARP)
    if found := re.fullmatch("%lanemask_(eq|lt|le|gt|ge)", name):
        one = draft.const(1)
        own = draft.apply("shl", one, machine.read("%laneid"))
        below = draft.apply("sub", own, one)
        mask = {"eq": own, "lt": below, "ge": below}.get(found[1])
        mask = draft.apply("or", below, own) if mask is None else mask
        return draft.apply("not", mask) if found[1] in ("gt", "ge") else mask
    for type, names in _UNKNOWN.items():
        if re.fullmatch(names, name, re.VERBOSE):
            return machine.opaque(name, [], [type], None)[0]
    return None

"""Where a new function goes in the user's file, and what it is called."""

from __future__ import annotations

import re
from collections.abc import Sequence

from vyreir.formats.cuda.importer.directives import names_in
from vyreir.formats.cuda.patch.family import Family

_BOUNDARY = re.compile(rb"[;{}]|#(?:\\\n|[^\n])*")
_LINKAGE = re.compile(rb"\bextern\s*(?:#.*\s*)*\Z")
_GAP = re.compile(rb"[ \t]*(//[^\n]*)?\n\s*")


def unused_name(family: Family, array: str, taken: set[str]) -> str:
    """In snake case or camel case, whichever the file has more of."""
    names = set(names_in(family.code.bare)) - {"threadIdx", "blockIdx", "blockDim", "gridDim"}
    own = [name for name in names if name[0].islower() and not name.startswith("cuda")]
    camels = sum(name != name.lower() and "_" not in name for name in own)
    snakes = sum("_" in name for name in own)
    stem = array.strip("_") + ("Index" if camels > snakes else "_index")
    name, count = stem, 1
    while name in taken or any(map(family.is_mentioned, (name, f"{name}_at"))):
        count += 1
        name = f"{stem}{count}"
    return name


def place_above(family: Family, uses: Sequence[int]) -> int:
    """Above the first declaration that needs it and that one's comment, in every build."""
    code, directives = family.code, family.code.directives
    extents = list(filter(None, map(code.extent, family.declarations)))
    _, first = code.file_at(at := min(uses))
    last = max(each for each in uses if code.file_at(each)[1] == first)
    while True:
        macro = directives.macro_at(at)
        holders = [each.start for each in extents if each.start < at < each.end]
        holders += [macro.start] if macro and macro.start < at else []
        for conditional in directives.around(at, at):
            holds_all = any(b.start <= at and last < b.end for b in conditional.branches)
            holders += [conditional.start] if conditional.start < at and not holds_all else []
        if linkage := _LINKAGE.search(code.bare, max(at - 200, first), at):
            holders.append(linkage.start())
        if not holders:
            break
        at = min(holders)
    earlier = [each.end() for each in _BOUNDARY.finditer(code.bare, first, at)]
    if not earlier:
        return at
    gap = _GAP.match(code.whole, earlier[-1])
    return code.whole.rfind(b"\n", 0, gap.end()) + 1 if gap else earlier[-1]

"""Before any change is tried, every place that can reach its tiles must be accounted for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from vyreir.analysis.alignment import misalignment
from vyreir.dialect.collecting import reachable
from vyreir.dialect.navigation import location_of
from vyreir.formats.cuda.importer.cursors import Node, functions_in
from vyreir.formats.cuda.importer.directives import names_in
from vyreir.formats.cuda.importer.intrinsics import intrinsic_name
from vyreir.formats.cuda.patch.code import Span, real_path
from vyreir.formats.cuda.patch.configurations import Configuration, reached_from
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.cuda.patch.tiles import Tile
from vyreir.formats.patching import Obstacle

NOT_IMPORTED = "it is also used in code that was not imported"
IN_THE_WAY = "a macro is in the way of its subscripts"
_OUT_OF_REACH = "another file, which may not be edited"
_CAST_TYPE = re.compile(rb"\w+_cast\s*<[^;]*?>\s*\(")
_INCLUDE = re.compile(rb"^[ \t]*#[ \t]*include", re.MULTILINE)
_ONLY_IN_THIS_FILE = re.compile(r"\b(static|inline|constexpr|template)\b")


def obstacle_at(tile: Tile, node: Node, reason: str) -> Obstacle:
    return Obstacle(reason, tile.config.unit.locate(node.position))


def out_of_reach(tile: Tile, node: Node) -> Obstacle:
    """Why the text of a subscript was not found: a macro hides it, or it is in another file."""
    code = tile.memory.family.code
    is_here = code.holds(node) or code.offset(node, node.position) is not None
    return obstacle_at(tile, node, IN_THE_WAY if is_here else f"it is indexed in {_OUT_OF_REACH}")


def require_whole_runs(tile: Tile) -> None:
    """Refuses a copy longer than a vector, whose bytes only wider rows would keep adjacent."""
    for size in tile.flow.runs:
        if int(size.constant or 0) > tile.span * tile.scalar_bytes or tile.flow.is_open(size):
            raise obstacle_at(tile, size, "this copy needs more than a vector in one piece")


def written_bounds(tile: Tile) -> list[Span]:
    """One for each dimension of its array."""
    memory = tile.memory
    bounds = memory.family.code.bounds(memory.declaration)
    if len(bounds) != memory.rank:
        reason = "a macro or a typedef is in the way of its bounds"
        raise obstacle_at(tile, memory.declaration, reason)
    return bounds


def require_accounted(family: Family, tiles: Sequence[Tile]) -> None:
    """Every place that can name the tiles was imported, and every pointer into them followed."""
    for tile in tiles:
        memory, config = tile.memory, tile.config
        if not memory.is_dynamic and not family.code.holds(memory.declaration):
            raise Obstacle(f"it is declared in {_OUT_OF_REACH}")
        if memory.type.kind != "array":
            raise obstacle_at(tile, memory.declaration, "it is not an array")
        for op in memory.binding.opaque_users:
            reason = f"'{op.source_name.data}' is not understood, and may access it"
            raise Obstacle(reason, location_of(op))
        _require_bodies_seen(tile)
        if any(misalignment(each) for each in tile.traced if each.access.special):
            raise obstacle_at(tile, memory.declaration, "an access to it is misaligned")
        if why_fixed := tile.strides.why_fixed:
            raise obstacle_at(tile, memory.declaration, why_fixed)
        if tile.flow.escape:
            raise tile.flow.escape
        for variable in tile.flow.variables:
            _require_uses_seen(family, tile, variable)
        if memory.is_dynamic:
            _require_every_name_followed(tile)
        else:
            users = [memory.declaration, *config.functions.uses.get(memory.declaration, ())]
            require_callers_seen(family, config, users)
        if family.is_anything_open(config):
            _require_callees_fixed(family, tile)
        _require_widths_known(family, tile)


def _require_bodies_seen(tile: Tile) -> None:
    """Any function can name dynamic memory or a global tile, and a macro a local one too."""
    functions = tile.config.functions
    is_local = not tile.memory.is_dynamic and functions.owners.get(tile.memory.declaration)
    for call in (e for f in functions.all for e in f.walk() if e.kind == "CallExpr"):
        if (callee := call.callee) and callee.kind == "FunctionDecl" and not callee.definition:
            name = intrinsic_name(callee)
            if name == "opaque.undeclared" or not (is_local or name or callee.in_prelude):
                raise obstacle_at(tile, call, f"'{callee.name}' is not seen, and may access it")


def _require_every_name_followed(tile: Tile) -> None:
    """A call in a branch that a constant rules out is not imported, and may declare it anew."""
    for node in reached_from(tile.config.kernel):
        if node.is_extern and node.has_attribute("shared") and node not in tile.flow.roots:
            raise obstacle_at(tile, node, NOT_IMPORTED)


def _require_callees_fixed(family: Family, tile: Tile) -> None:
    """An open macro needs no `#if` to choose another overload, specialization or function."""
    functions, mentions = tile.config.functions, tile.config.build.selection.mentions
    imported = {_text_of(f) for config in family.configurations for f in config.functions.all}
    for callee in {functions.owners[e] for e in tile.flow.variables if e.kind == "ParmDecl"}:
        for other in (f for f in functions_in(mentions.unit.tree.root) if f.name == callee.name):
            if other.body and other.has_attribute("device") and _text_of(other) not in imported:
                reason = f"another build may pass it to this '{other.name}', which was not imported"
                raise obstacle_at(tile, other, reason)
        for call in functions.uses.get(callee, ()):
            name = next((e for e in call.walk() if e.name == callee.name and e is not call), call)
            at = name.spelled
            macro = mentions.macro_at(at.file, at.offset)
            if at.file not in mentions.files or (macro and macro.name in family.open_names):
                raise obstacle_at(tile, call, "it is passed to a function that a macro chooses")


def _text_of(function: Node) -> tuple[str, int]:
    """The same for a template and its instances, in every build."""
    return real_path(function.tree, function.extent.file), function.extent.end


def _require_widths_known(family: Family, tile: Tile) -> None:
    memory, config = tile.memory, tile.config
    for cast in tile.flow.casts:
        names, owner = _type_names(tile, cast), config.functions.owners[cast]
        if changing := family.open_in(config, owner, (), names):
            raise obstacle_at(tile, cast, f"it is cast to a type that changes with {min(changing)}")
        if memory.has_open_type:
            raise obstacle_at(tile, cast, "it is cast, and its own type is left open")
    for site in tile.sites:
        if any(tile.element.size < each.size > each.alignment for each in site.accessed):
            raise obstacle_at(tile, site.node, "a pointer into it escapes its element")
    if tile.start % tile.span:
        raise obstacle_at(tile, memory.declaration, "a tile in it starts inside a vector")


def _require_uses_seen(family: Family, tile: Tile, variable: Node) -> None:
    functions = tile.config.functions
    owner = functions.owners.get(variable)
    # Each kernel has dynamic memory of its own, whatever declaration they share.
    if owner or tile.memory.is_dynamic:
        view = family.view_of(tile.config)
        for scope in filter(None, map(view.own_extent, [owner] if owner else functions.all)):
            code = view.mentions.files[scope.file].code
            if included := _INCLUDE.search(code, scope.start, scope.end):
                reason = "a file that is included here may use it"
                raise Obstacle(reason, view.locate(included.end() - len("include"), scope.file))
            if where := next(view.unseen([variable.name], scope), None):
                raise Obstacle(NOT_IMPORTED, where)
    elif family.is_header:
        raise obstacle_at(tile, variable, "any file that includes this one can use it")
    elif where := next(family.unseen([variable.name]), None):
        raise Obstacle(NOT_IMPORTED, where)


def _type_names(tile: Tile, cast: Node) -> set[str]:
    """Those in the cast's type. Where a macro is given the type, all of the macro's arguments."""
    mentions, at = tile.config.build.selection.mentions, cast.spelled
    directives = mentions.files.get(at.file)
    if directives is None:
        return mentions.names_in(cast.extent)
    named = _CAST_TYPE.match(directives.code, at.offset)
    operand = cast.operands[-1].spelled
    is_near = operand.file == at.file and operand.offset > at.offset
    end = directives.code.find(b")", at.offset)
    if directives.code.startswith(b"(", end - 2) and is_near:  # as in `(float (*)[N])p`
        end = operand.offset
    names = set(names_in(named[0] if named else directives.code[at.offset : end]))
    macro = directives.macro_at(at.offset)
    return names | mentions.names_in(cast.extent) if macro and names & macro.parameters else names


def require_callers_seen(family: Family, config: Configuration, nodes: Iterable[Node]) -> None:
    """Only imported kernels reach the functions that hold these nodes."""
    functions = config.functions

    def callers(function: Node) -> Iterable[Node]:
        return (functions.owners[call] for call in functions.uses.get(function, ()))

    owners = filter(None, map(functions.owners.get, nodes))
    for function in (each for each in reachable(owners, callers) if not each.is_kernel):
        if family.is_header and not function.name.startswith("operator"):
            reason = f"any file that includes this one can call '{function.name}'"
            raise Obstacle(reason, config.unit.locate(function.position))
        on_host = function.has_attribute("host")
        is_member = function.kind != "FunctionDecl" or function.template
        head = function.printed.partition("{")[0]
        if on_host and not is_member and not _ONLY_IN_THIS_FILE.search(head):
            reason = f"host code in any file can call '{function.name}'"
            raise Obstacle(reason, config.unit.locate(function.position))
        if where := next(family.unseen([name_of(function)], on_host=on_host), None):
            raise Obstacle(NOT_IMPORTED, where)


def name_of(function: Node) -> str:
    """No name stands where an operator is called, but its class has one."""
    owner = function.parent
    return owner.name if owner and function.name.startswith("operator") else function.name

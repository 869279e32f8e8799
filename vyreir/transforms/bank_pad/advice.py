"""A layout in the user's terms: the name, the subscripts and the element type of their array."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import prod

from xdsl.ir import Operation

from vyreir.dialect import ops
from vyreir.dialect.navigation import location_of
from vyreir.layout.layouts import Layout, Padding, Parts, Repadded
from vyreir.transforms.bank_pad.declared_shape import element_span, row_change, source_rank
from vyreir.transforms.bank_pad.strides import stride_of


def name_for(layout: Layout, binding: ops.BindingOp) -> str:
    """What to call the layout in a summary."""
    change, whole = row_change(layout, binding), layout.in_units(element_span(binding))
    if isinstance(whole, Repadded):
        if not change or whole.is_padding or "index" not in str(whole):
            return str(whole)
        return f"{whole.rows}, then subscripts {_brackets(_new_subscripts(whole, layout, binding))}"
    if change and isinstance(change.layout, Padding):
        return str(change.layout)
    if binding.source_arrays and "index" in str(layout):
        return "elements reordered"
    if whole is None:
        return f"{layout}, counted in {binding.buffer.element}"
    if source_rank(binding) == 1 or isinstance(whole, Parts) or "index" not in str(whole):
        return str(whole)
    return f"subscripts {_brackets(_new_subscripts(whole, layout, binding))}"


def pads_element(layout: Layout, binding: ops.BindingOp) -> bool:
    """Whether a last member of padding would give it. MLIR's vectors have no members."""
    type, unit = binding.source_element, element_span(binding)
    is_struct = type is not None and not type.data.startswith("vector<")
    return is_struct and isinstance(layout, Padding) and layout.pitch == unit > layout.extra


def advice_for(layout: Layout, binding: ops.BindingOp, stray: ops.Access | None = None) -> str:
    """How to make the change by hand. `stray` is an access that may leave its row."""
    name, buffer = (binding.source_name or binding.label).data, binding.buffer
    rank, unit, length = source_rank(binding), element_span(binding), buffer.length or 0
    type = "" if binding.source_element is None else f"{binding.source_element.data} "
    old, size = name + _brackets(_subscripts(rank)), layout.size(length)
    change, whole = row_change(layout, binding), layout.in_units(unit)
    if pads_element(layout, binding):
        had, has = (each * buffer.element.bytes for each in (unit, layout.size(unit)))
        advice = f"give {name} a struct of its own, with the members of {type}"
        return f"{advice}and then {has - had} bytes of padding, {has} bytes in all"
    if whole is None:
        offset = _offset([*_subscripts(rank), "k"], _extents(binding))
        return (
            f"no layout of whole {type}elements does as well, so declare {size} {buffer.element},"
            f" and keep scalar k of {old} at {layout.expression(offset)}"
        )
    shapes = (
        _brackets(each.shape[:rank]) for each in (change.buffer if change else buffer, buffer)
    )
    declaration = "declare {} in place of {}".format(*(f"{type}{name}{each}" for each in shapes))
    if change and isinstance(change.layout, Padding):
        advice = declaration
    elif isinstance(whole, Repadded) and rank == 1:
        place = f"y * {whole.rows.size(whole.pitch)} + x"
        place = place if whole.is_padding else whole.inner.expression(f"({place})")
        advice = f"replace every {name}[y * {whole.pitch} + x] by {name}[{place}]"
        advice += f", and give it {size // unit} {type}elements"
    else:
        advice = (
            f"replace every {old} by {name}{_brackets(_new_subscripts(whole, layout, binding))}"
        )
        if rank > 1 and not change:
            advice = f"declare {type}{name}[{size // unit}], and {advice}"
        elif change and size != length:
            advice = f"{declaration}, and {advice}"
        elif size != length:
            advice += f", and give it {size // unit} {type}elements"
    if isinstance(layout, Padding) and getattr(binding.parent_op(), "ptx_target", None):
        # PTX has lost the rows that the source may have.
        row, more = (each * buffer.element.bytes for each in (layout.pitch, layout.extra))
        advice = (
            f"if {name} has rows of {row} bytes, make them {row + more}; if it is flat, {advice}"
        )
    if stray is not None:
        where = location_of(stray.op)
        which = f"the {stray.direction} at line {where.line}" if where else f"a {stray.direction}"
        steps = zip(buffer.strides[:rank], [0, *buffer.shape[1:rank]], strict=True)
        parts = (f"{f' / {n // unit}' * (n > unit)}{f' % {end}' * bool(end)}" for n, end in steps)
        exact = name + _brackets(f"i{part}" for part in parts)
        advice = (
            f"{which} may leave its row, so first write it and any like it as {exact},"
            f" where i is its offset; then {advice}"
        )
    return advice


def strides_advice(strides: Mapping[Operation, int]) -> str:
    """What follows the advice for a tile of fragments."""
    changes = set()
    for op, new in strides.items():
        assert isinstance(op, ops.FragmentOp)
        [access] = op.memory_accesses()
        scalars = op.fragment.type.bytes // access.binding.buffer.element.bytes
        if new != (old := stride_of(access) or 0):
            changes.add((old // scalars, new // scalars))
    listed = " and ".join(f"{new} in place of {old}" for old, new in sorted(changes))
    return f", and pass {listed} as each ldm" if changes else ""


def _new_subscripts(whole: Layout, layout: Layout, binding: ops.BindingOp) -> list[str]:
    """`whole` is the layout in the source's elements. Where rows cannot be kept there is one."""
    names, extents = _subscripts(source_rank(binding)), _extents(binding)
    if isinstance(whole, Repadded):
        extents[len(names) - 1] = whole.used
    if change := row_change(layout, binding):
        row = _offset(names[: change.axis], extents)
        names[change.axis] = change.column().text(names[change.axis], row)
        return names
    whole = whole.inner if isinstance(whole, Repadded) else whole
    return [whole.expression(_offset(names, extents))]


def _extents(binding: ops.BindingOp) -> list[int]:
    return [extent or 0 for extent in binding.buffer.shape]


def _subscripts(rank: int) -> list[str]:
    if rank > 3:
        return [f"i{axis}" for axis in range(rank)]
    return ["i"] if rank == 1 else list("zyx"[-rank:])


def _offset(names: Sequence[str], extents: Sequence[int]) -> str:
    """
    >>> _offset(["y"], [8, 32]), _offset(["y", "x"], [8, 32])
    ('y', '(y * 32 + x)')
    """
    *rows, last = names
    terms = [f"{name} * {prod(extents[k + 1 : len(names)])}" for k, name in enumerate(rows)]
    return f"({' + '.join([*terms, last])})" if rows else last


def _brackets(parts: Iterable[object]) -> str:
    return "".join(f"[{part}]" for part in parts)

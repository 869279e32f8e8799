"""
Hypothesis strategies for kernels with awkward indices, in flavours that make each pass fire.

A flavour is a function from a `random.Random` to a kernel's text, so `tiles(Random(7))` makes one
outside Hypothesis too. All but `racy` are race-free on any grid, whatever their data.
"""

from hypothesis import settings
from hypothesis import strategies as st

from helpers.drafts import FLOATS, INTEGERS, Draft, edge_values, vector
from helpers.shaping import give_shapes
from oracles.reference_scalars import APPROXIMATE, WIDTH
from vyreir.diagnostics import Source
from vyreir.dialect.fragments import Fragment
from vyreir.dialect.keywords import Predicate
from vyreir.dialect.navigation import only_kernel
from vyreir.dialect.signatures import ELEMENTWISE, REDUCE_KINDS
from vyreir.dialect.types import SCALARS
from vyreir.syntax.parser import parse
from vyreir.syntax.printer import print_kernel


def seeded(examples):
    """So many examples, the same on each run. The profile `long` takes far more, and fresh ones."""
    return settings(max_examples=examples * settings().max_examples)


@st.composite
def kernels(draw, *flavours):
    """Hypothesis makes each choice, and shrinks to the first alternative, which is the plainest."""
    return draw(st.sampled_from(flavours))(draw(st.randoms(use_true_random=False)))


def kernel_of(text):
    return only_kernel(parse(Source("made_up.vyre", text)))


def _draft(random, sizes=((32, 1, 1), (64, 1, 1), (16, 4, 1), (48, 1, 1), (32, 2, 1))):
    grid = random.choice([(1, 1, 1), (2, 1, 1), (2, 1, 1), (1, 2, 1)])
    flush = " attributes {flush_subnormals}" * (random.randrange(8) == 7)
    return Draft(random, random.choice(sizes), grid, flush)


def _view(draft, element, most):
    """A type and vector width to access a buffer as, and how many elements that covers."""
    span = draft.pick(1, 1, 1, 2, 4)
    if span > most or span * WIDTH[element] > 128:
        return element, 1, 1
    if span * WIDTH[element] <= 64 and draft.chance(30):
        return f"ui{span * WIDTH[element]}", 1, span
    return element, span, span


def _tile(draft):
    """Each thread fills a row of a shared tile, and then anyone reads anywhere."""
    element = draft.pick("f32", "f32", "ui32", "si32", "f16", "f64", "ui8")
    pitch = draft.pick(32, 32, 16, 8, 24) * (4 if element == "ui8" else 1)
    length = draft.threads * pitch + draft.pick(0, 0, 0, -5, 8, -pitch)
    tile = draft.binding("tile", "shared read_write", length, element)
    shift = draft.pick(0, 0, 0, 4, 40, -4)
    type, width, span = _view(draft, element, 4)
    by_column = span == 1 and draft.chance(25)

    def write(column):
        parts = (column, draft.threads, draft.local) if by_column else (draft.local, pitch, column)
        index = draft.affine(*parts)
        index = draft.apply("add", index, shift) if shift else index
        draft.store(draft.data(type, width), tile, draft.disguised(index), vector(type, width))

    def update():
        index = draft.awkward(draft.apply("mul", draft.local, pitch), tile)
        value = draft.cast(draft.local, "ui32", element)
        draft.op(f"atomic {kind}, {value}, {tile}[{index}] : {element}")

    def read():
        type, width, span = _view(draft, element, 4)
        row = (
            draft.apply("xor", draft.local, draft.pick(0, 1, 7))
            if draft.chance(30)
            else draft.local
        )
        index = draft.awkward(draft.affine(row, pitch, draft.pick(0, 1, 3) * span), tile, span)
        draft.observe(draft.load(tile, index, vector(type, width)), type, width)

    def read_row(column):
        draft.observe(draft.load(tile, draft.affine(draft.local, pitch, column), element), element)

    draft.repeat(0, min(pitch, draft.pick(4, 8, 8, 32)), write, step=span)
    if draft.chance(15):
        draft.leave_early()
    draft.barrier()
    if element in INTEGERS and draft.chance(20):
        own = f"{tile}[{draft.apply('mul', draft.local, pitch)}] : {element}"
        old = draft.op(f"atomic exchange, {draft.data(element)}, {own}")
        draft.observe(draft.op(f"atomic_cas {old}, {draft.data(element)}, {own}"), element)
        draft.observe(old, element)
        draft.barrier()
    if element in INTEGERS and draft.chance(50):
        kind = draft.pick("add", "xor", "max")
        draft.nested(update)
        draft.barrier()
    draft.repeat(0, draft.pick(2, 4), read_row)
    for _ in range(draft.pick(1, 2, 3)):
        draft.nested(read)
    if draft.chance(30):
        draft.observe(draft.op(f"length {tile}"), "ui32")
    if draft.chance(15):
        _carved(draft)


def _carved(draft):
    """One shared buffer that holds two tiles of different pitches."""
    pitches = draft.pick((16, 6), (8, 32), (12, 16))
    starts = (0, draft.threads * pitches[0] + draft.pick(0, 3))
    arena = draft.binding(
        "arena", "shared read_write", starts[1] + draft.threads * pitches[1], "f32"
    )
    for is_reading in (False, True):
        for start, pitch in zip(starts, pitches, strict=True):
            row = draft.apply("xor", draft.local, 1) if is_reading else draft.local

            def touch(column, row=row, start=start, pitch=pitch, is_reading=is_reading):
                index = draft.apply("add", draft.affine(row, pitch, column), start)
                if is_reading:
                    draft.observe(draft.load(arena, index, "f32"), "f32")
                else:
                    draft.store(draft.data("f32"), arena, index, "f32")

            draft.repeat(0, pitch, touch, step=pitch // 2 - 1)
        draft.barrier()
    if draft.chance(50):
        draft.observe(draft.load(arena, draft.awkward(draft.id, arena), "f32"), "f32")


def _run(draft):
    """Neighbouring loads and stores in eight elements that only this thread touches."""
    element = draft.pick("f32", "f32", "ui32", "f16", "f64", "ui8")
    length = draft.pick("?", "?", draft.total * 8, draft.total * 8 - 3)
    marks = draft.pick("", "", "", " {may_alias}", " {may_alias}", " {align = 8}")
    source = draft.binding("src", f"global read_only{marks}", length, element)
    both = draft.binding("dst", f"global read_write{marks}", length, element)
    shift = draft.pick(0, 0, 0, 0, 0, 4, 1, 2, -4, -1, "%n")
    if draft.chance(15):
        both = draft.binding("rows", "shared read_write", draft.threads * 8, element)
    who = draft.local if "rows" in both else draft.id

    def body():
        base = draft.affine(who, 8, shift) if shift else draft.apply("mul", who, 8)
        type = draft.pick("ui32", "ui32", "ui32", "si32", "ui64", "si16")
        base = draft.cast(base, "ui32", type)

        def at(offset):
            return draft.apply("add", base, offset, type=type) if offset else base

        def hazard():
            near = at(draft.pick(0, 1, 2, 3, 5))
            draft.pick(
                lambda: draft.store(draft.data(element), both, near, element),
                lambda: draft.observe(draft.load(both, near, element), element),
                lambda: draft.op(f"atomic add, {draft.data(element)}, {both}[{near}] : {element}"),
                lambda: draft.branch(
                    draft.condition(), lambda: draft.store(draft.data(element), both, near, element)
                ),
                lambda: draft.barrier() if draft.depth == 1 else draft.line("vyre.fence"),
                draft.leave_early,
            )()

        for buffer in (draft.pick(source, source, both), None):
            offsets = draft.pick(
                [0, 1, 2, 3], [0, 1, 2, 3], [3, 1, 0, 2], [1, 2, 3, 4], [4, 5], [0, 1, 1, 2, 3]
            )
            for offset in offsets:
                if buffer:
                    draft.observe(draft.load(buffer, at(offset), element), element)
                else:
                    draft.store(draft.data(element), both, at(offset), element)
                if draft.chance(15):
                    hazard()

    draft.nested(body)
    if "rows" in both:
        draft.barrier()
        draft.observe(draft.load(both, draft.affine(draft.local, 7, 1), element), element)
    if draft.chance(25):
        # Neighbours on paper, but the index wraps between them.
        type = draft.pick("ui8", "si8")
        base = draft.cast(draft.affine(draft.local, 4, draft.pick(0, 2)), "ui32", type)
        numbers = draft.binding("wrapping", "global read_only", 300, element)
        for offset in range(6):
            index = draft.cast(draft.apply("add", base, offset, type=type), type, "si32")
            index = draft.apply("add", index, draft.pick(2, 2, 2, 0), type="si32")
            draft.observe(draft.load(numbers, index, element), element)


def _table(draft):
    """A small table that a whole warp reads at one index, and now and then at many."""
    element = draft.pick("f32", "ui32", "f16", "si64")
    marks = draft.pick(*[""] * 7, " {may_alias}")
    table = draft.binding("table", f"global read_only{marks}", draft.pick(7, 16, 64), element)
    type, width, span = _view(draft, element, 2)

    def read(counter):
        index = draft.affine(counter, span, draft.pick(0, 0, 2, -2) * span)
        draft.observe(draft.load(table, draft.disguised(index), vector(type, width)), type, width)

    draft.nested(lambda: draft.repeat(0, draft.pick(4, 9), read))
    draft.observe(draft.load(table, draft.pick(0, 3, 64), element), element)
    if draft.chance(25):
        draft.observe(draft.load(table, draft.awkward(draft.local, table), element), element)


def _stencil(draft):
    """Each thread reads its neighbours' elements, or a row of its own, perhaps under a guard."""
    element = draft.pick("f32", "f32", "ui32", "f64")
    length = draft.pick("?", draft.total, draft.total + 8, draft.total * 8)
    marks = draft.pick(*[""] * 7, " {may_alias}")
    field = draft.binding("field", f"global read_only{marks}", length, element)
    shape, radius = draft.pick("unrolled", "looped", "rows", "window"), draft.pick(6, 8)
    pitch = draft.pick(32, 40, "%n")
    is_guarded = draft.chance(30)

    def tap(offset):
        if shape == "rows":
            index = draft.affine(draft.id, radius * 2, offset)
        elif shape == "window":
            down, across = draft.apply("div", offset, 4), draft.apply("rem", offset, 4)
            row = draft.apply("add", draft.op("global_id y"), draft.apply("sub", down, 1))
            index = draft.affine(row, pitch, draft.apply("add", draft.op("global_id x"), across))
        else:
            index = draft.apply(
                "sub", draft.apply("add", draft.id, offset), draft.pick(radius, radius, 0)
            )

        def read():
            draft.observe(draft.load(field, draft.disguised(index), element), element)

        if is_guarded:
            bound = draft.pick("%n", 0) or draft.op(f"length {field}")
            draft.branch(draft.apply("cmp lt,", index, bound), read)
        else:
            read()

    def taps():
        if shape == "unrolled":
            for offset in range(radius * 2):
                tap(offset)
        else:
            draft.repeat(0, radius * 2, tap)

    if draft.chance(10):
        draft.leave_early()
    if draft.chance(25):
        draft.branch(draft.apply("cmp lt,", draft.id, "%n"), taps)
    elif draft.chance(30):
        draft.nested(taps)
    else:
        taps()


def _transpose(draft):
    """A matrix is copied to its transpose with no tile, so one side goes down a column."""
    element = draft.pick("f32", "ui32", "f64")
    side = draft.pick(32, 32, 30, 40, 64)
    length = draft.pick("?", side * side)
    source = draft.binding("matrix", "global read_only", length, element)
    target = draft.binding("flipped", "global write_only", length, element)
    x, y = draft.op("global_id x"), draft.op("global_id y")
    x, y = draft.pick((x, y), (x, y), (x, y), (y, x))
    bound = draft.const(side)
    if draft.chance(40):
        draft.declarations.append(f'%side = vyre.param "side" default {side} : ui32')
        bound = "%side"

    def copy():
        value = draft.load(source, draft.disguised(draft.affine(x, bound, y)), element)
        draft.store(value, target, draft.affine(y, bound, x), element)

    inside = [draft.apply("cmp lt,", each, bound) for each in (x, y)]
    draft.branch(draft.apply("and", *inside, type="i1"), copy)


def _arithmetic(draft, with_lanes=False):
    """Ops on edge constants, repeated ops, dead ops, and ops that a loop need not repeat."""
    type = draft.pick(*INTEGERS, *FLOATS, "ui32", "si32", "f32", "i1")
    kinds = [
        kind
        for kind, signature in ELEMENTWISE.items()
        # copysign would show the sign of a NaN.
        if kind not in (*APPROXIMATE, "copysign") and not signature.is_test
        if SCALARS[type].kind in signature.domain.kinds
    ]
    numbers = draft.binding("numbers", "global read_only", draft.total, type)
    pool = [draft.load(numbers, draft.id, type), draft.cast(draft.local, "ui32", type)]

    def operand():
        if draft.chance(55):
            return draft.pick(*pool)
        if draft.chance(50):
            return draft.const(draft.pick(0, 1, 2, 4, -1), type)
        return draft.bits(draft.pick(*edge_values(type)), type)

    def elementwise():
        kind = draft.pick(*kinds[:7], *kinds)
        args = [operand() for _ in range(ELEMENTWISE[kind].arity)]
        draft.apply(kind, *args, type=type)
        return draft.apply(kind, *args, type=type)

    def select():
        test = draft.apply(f"cmp {draft.pick(*tuple(Predicate))},", operand(), operand(), type=type)
        return draft.apply("select", test, operand(), operand(), type=type)

    def there_and_back():
        other = draft.pick(*WIDTH)
        return draft.cast(draft.cast(operand(), type, other), other, type)

    def in_a_pair():
        pair, kind = vector(type, 2), draft.pick(*kinds)
        args = [
            draft.op(f"pack {operand()}, {operand()} : {pair}")
            for _ in range(ELEMENTWISE[kind].arity)
        ]
        return draft.op(
            f"extract {draft.apply(kind, *args, type=pair)}[{draft.pick(0, 1)}] : {pair}"
        )

    def among_lanes():
        lane = draft.cast(draft.apply("sub", draft.loaded(), 2), "ui32", draft.pick(*INTEGERS))
        kind = draft.pick(*(kind for kind in REDUCE_KINDS if kind in kinds))
        mask = draft.pick("ui32", "ui64")
        draft.observe(draft.op(f"ballot {draft.condition()} : {mask}"), mask)
        draft.observe(draft.op(f"shuffle {operand()}, {lane} : {type}"), type)
        return draft.op(f"subgroup_reduce {kind}, {operand()} : {type}")

    def body(counter=None):
        visible = len(pool)
        for _ in range(draft.pick(2, 3, 5)):
            makers = [*[elementwise] * 4, select, there_and_back, in_a_pair]
            pool.append(draft.pick(*makers, *[among_lanes] * 2 * with_lanes)())
            draft.observe(pool[-1], type)
        del pool[visible:]

    draft.nested(body)
    draft.repeat(0, draft.pick(2, 2, 1, 0), lambda counter: draft.nested(body))
    if draft.chance(30):
        draft.branch(draft.const(draft.pick(0, 1), "i1"), body, body)


def _ranges(draft):
    """Arithmetic on ids and counters, of which ranges decide some and only seem to decide more."""
    type = draft.pick("ui32", "ui32", "si32", "ui8", "si16", "si64")
    sources = [draft.local, draft.x, draft.id, "%n", draft.op(f"length {draft.out}")]
    sources += map(draft.op, ("workgroup_id x", "num_workgroups x", "lane_id", "subgroup_size"))
    limits = [0, 1, 2, 8, 31, 32, 33, 64, draft.threads - 1, draft.threads, draft.total, -1, -32]

    def term(depth):
        if depth == 0:
            return draft.cast(draft.pick(*sources, *draft.counters * 3), "ui32", type)
        kind = draft.pick(
            *[
                "add",
                "add",
                "sub",
                "mul",
                "mul",
                "div",
                "div",
                "rem",
                "rem",
                "and",
                "or",
                "xor",
                "shl",
                "shr",
                "min",
                "max",
            ]
        )
        other = term(draft.pick(0, depth - 1)) if draft.chance(25) else draft.pick(*limits)
        operands = (other, term(depth - 1)) if draft.chance(15) else (term(depth - 1), other)
        return draft.apply(kind, *operands, type=type)

    def body(counter=None):
        for _ in range(3):
            value = term(draft.pick(1, 2, 3, 4))
            draft.observe(value, type)
            predicate = draft.pick(*tuple(Predicate))
            test = draft.apply(f"cmp {predicate},", value, draft.pick(*limits), type=type)
            draft.branch(test, lambda value=value: draft.observe(value, type))

    draft.nested(body)
    lower = draft.pick(0, 1, draft.local, 2**32 - 40)
    draft.repeat(
        lower, draft.apply("add", lower, draft.pick(0, 1, 32, 33)), body, draft.pick(16, 32)
    )


def _private(draft):
    own = draft.binding("own", "private read_write", 6, "ui16")

    def body():
        draft.store(draft.data("ui16"), own, draft.apply("and", draft.loaded(), 7), "ui16")
        draft.observe(draft.load(own, draft.pick(0, 2, 4, 6), "ui32"), "ui32")

    draft.nested(body)


def _histogram(draft):
    type = draft.pick(*INTEGERS)
    bins = draft.binding("bins", "global read_write", 40, type)
    kind = draft.pick("add", "min", "max", "and", "or", "xor")

    def body():
        value, index = draft.data(type), draft.awkward(draft.local, bins)
        draft.op(f"atomic {kind}, {value}, {bins}[{index}] : {type}")

    draft.nested(body)


def _aliased(draft):
    """A table is read before and after a store to a buffer that may be the same memory."""
    marks = draft.pick(" {may_alias}", " {may_alias}", "")
    table = draft.binding("seen", f"global read_only{marks}", 8, "ui32")
    other = draft.binding("changed", f"global read_write{marks}", 8, "ui32")
    index = draft.const(draft.pick(0, 3))

    def body(counter):
        for at in (index, counter):
            draft.observe(draft.load(table, at, "ui32"), "ui32")
        draft.barrier()
        is_first = draft.apply("cmp eq,", draft.id, 0)
        draft.branch(is_first, lambda: draft.store(draft.data("ui32"), other, index, "ui32"))
        draft.barrier()
        draft.observe(draft.load(table, index, "ui32"), "ui32")

    draft.repeat(0, draft.pick(2, 4), body)


def _tensor(draft):
    """Whole warps fill a tile, read it as matrices, multiply those, and store the product."""
    element, total, span = draft.pick(("f16", "f32", 8), ("bf16", "f32", 8), ("si8", "si32", 16))
    pitch, rows = span * draft.pick(2, 4, 4, 8, 8, 6), draft.threads
    source = draft.binding("factors", "global read_only", rows * pitch, element)
    tile = draft.binding("staged", "shared read_write", rows * pitch, element)
    is_async = draft.chance(50)

    def fill(column):
        index = draft.affine(draft.local, pitch, column)
        if is_async:
            size = draft.pick("", "", f", {draft.const(draft.pick(0, 6, 16))}")
            draft.line(f"vyre.async_copy {source}[{index}], {tile}[{index}], 16{size}")
        else:
            type = vector(element, span)
            draft.store(draft.load(source, index, type), tile, index, type)

    draft.repeat(0, pitch, fill, step=span)
    if is_async:
        draft.line("vyre.async_commit")
        draft.line(f"vyre.async_wait {draft.const(0)}")
    draft.barrier()
    is_wmma = draft.chance(50)
    shape = "m16n16k16" if is_wmma else "m16n8k16"

    def results(text, count, type=""):
        names = [draft.name() for _ in range(count)]
        types = f" : {', '.join([type] * count)}" * bool(type)
        draft.line(f"{', '.join(names)} = vyre.{text}{types}")
        return ", ".join(names)

    def factor(role):
        part = Fragment(role, shape, element)
        if is_wmma and draft.chance(80):
            place = f"{tile}[{draft.const(draft.pick(0, 16) * pitch)}], {draft.const(pitch)}"
            text = f"fragment_load {' '.join(part)} {draft.pick('row_major', 'col_major')}, {place}"
        else:
            row = draft.pick(draft.local, draft.apply("rem", draft.local, 16))
            index = draft.affine(row, pitch, draft.pick(0, span))
            text = f"ldmatrix {tile}[{index}]{draft.pick('', '', ' {transposed}')}"
        return results(text, part.registers, "ui32")

    sums = Fragment("accumulator", shape, total)
    a, b, c = factor("a"), factor("b"), ", ".join([draft.const(1, total)] * sums.registers)
    product = results(
        f"mma {shape}, {element} ({a}), {element} ({b}), {total} ({c})", sums.registers
    )
    for register in product.split(", ")[::3]:
        draft.observe(register, total)
    if not is_wmma and draft.chance(40):
        draft.barrier()
        draft.line(f"vyre.stmatrix ({a}), {tile}[{draft.apply('mul', draft.local, pitch)}]")
        draft.barrier()
    elif is_wmma and draft.chance(40):
        width = draft.pick(16, 32)
        kept = draft.binding("kept", "shared read_write", rows // 2 * width, total)
        start = draft.apply("mul", draft.apply("div", draft.local, 32), 16 * width)
        place = f"{kept}[{start}], {draft.const(width)}"
        draft.line(f"vyre.fragment_store {' '.join(sums)} row_major, ({product}), {place}")
        draft.barrier()
        index = draft.affine(draft.apply("div", draft.local, 2), width, 3)
        draft.observe(draft.load(kept, index, total), total)
    if draft.chance(30):
        draft.leave_early()
    index = draft.awkward(draft.affine(draft.local, pitch, 1), tile)
    draft.observe(draft.load(tile, index, element), element)


def _made_of(piece, random):
    draft = _draft(random)
    piece(draft)
    return draft.text()


def tiles(random):
    return _made_of(_tile, random)


def runs(random):
    return _made_of(_run, random)


def tables(random):
    return _made_of(_table, random)


def stencils(random):
    return _made_of(_stencil, random)


def arithmetic(random):
    return _made_of(_arithmetic, random)


def ranges(random):
    return _made_of(_ranges, random)


def lanes(random):
    return _made_of(lambda draft: _arithmetic(draft, with_lanes=True), random)


def transposes(random):
    draft = Draft(random, random.choice([(32, 16, 1), (16, 8, 1)]), (1, 2, 1))
    _transpose(draft)
    return draft.text()


def medleys(random):
    draft = _draft(random, sizes=((32, 1, 1), (8, 5, 1), (70, 1, 1), (1, 1, 1), (5, 1, 1)))
    pieces = [_tile, _run, _table, _stencil, _ranges, _private, _histogram]
    for piece in random.sample([*pieces, lambda draft: _arithmetic(draft, with_lanes=True)], 2):
        piece(draft)
    return draft.text()


def shaped(random, flavour=runs):
    return print_kernel(give_shapes(kernel_of(flavour(random)), random))


_PIECES = {
    _tile: 20,
    _run: 17,
    _table: 15,
    _stencil: 17,
    _transpose: 4,
    _arithmetic: 8,
    lambda draft: _arithmetic(draft, with_lanes=True): 4,
    _ranges: 7,
    _private: 2,
    _histogram: 2,
    _aliased: 4,
    _tensor: 6,
}
_SMALL = {(4, 1, 1): 6, (8, 1, 1): 20, (5, 1, 1): 3, (4, 2, 1): 3, (16, 1, 1): 6, (32, 1, 1): 2}
_SMALL |= {(8, 5, 1): 1, (64, 1, 1): 0.5}


def anything(random):
    """Any piece, or two, on few threads. Some accesses are volatile, and some meet opaque ops."""
    pieces = random.choices([*_PIECES], _PIECES.values(), k=1 + (random.randrange(10) == 0))
    [size] = random.choices([*_SMALL], _SMALL.values())
    if _tensor in pieces:
        pieces, size = [_tensor], random.choice([(32, 1, 1), (64, 1, 1), (32, 2, 1)])
    elif _transpose in pieces:
        pieces, size = [_transpose], random.choice([(8, 4, 1), (4, 4, 1), (8, 8, 1)])
    grid = random.choice([*[(1, 1, 1)] * 6, (2, 1, 1), (2, 1, 1), (1, 2, 1)])
    draft = Draft(random, size, grid, " attributes {flush_subnormals}" * (random.randrange(8) == 7))
    draft.volatile, draft.opaque = 20 * draft.chance(15), 25 * draft.chance(10)
    if draft.chance(25):
        # A descriptor can hold most of these.
        draft.avoided = [type for type in WIDTH if type not in ("ui32", "si32")]
    for piece in dict.fromkeys(pieces):
        piece(draft)
    return draft.text()


RACE_FREE = (tiles, runs, tables, stencils, transposes, arithmetic, ranges, lanes, medleys)
# A rewrite that is not listed gets every flavour, and must fire on most of them.
FLAVOURS = {
    "bank-pad": [tiles],
    "vec-pack": [runs],
    "const-promote": [tables],
    "shared-promote": [stencils, transposes],
    **dict.fromkeys(("canonicalize", "cse", "licm"), (arithmetic, ranges)),
    "dce": [arithmetic],
    "flatten-buffers": [shaped],
    "analyze-bank-conflict": [tiles],
}


def flavours_for(name):
    return FLAVOURS.get(name) or FLAVOURS.get(name.removeprefix("analyze-"), RACE_FREE)


def target_for(name, target):
    """Through a cache, few of these small kernels would be worth a tile."""
    return target.as_written() if name == "shared-promote" else target


def racy(random):
    """A few accesses and barriers, about half of which race. No index depends on loaded data."""
    draft = Draft(random, (random.choice([1, 2, 3, 34]), 1, 1), (random.choice([1, 2, 3]), 1, 1))
    space = draft.pick("shared", "global")
    cells = draft.binding("cells", f"{space} read_write", 256, "ui32")
    scopes = ["", "", "subgroup", *["grid"] * draft.chance(30)]
    own = draft.local if space == "shared" else draft.pick(draft.id, draft.id, draft.local)

    def access(counter=None):
        index = draft.pick(
            *[lambda: own] * 4,
            lambda: draft.apply("xor", own, draft.pick(1, 32)),
            lambda: draft.apply("add", own, draft.pick(1, 128, *draft.counters)),
            lambda: draft.pick(0, 1),
        )()
        value = draft.pick(draft.id, draft.const(5), draft.const(5), draft.const(6))
        draft.pick(
            lambda: draft.load(cells, index, "ui32"),
            lambda: draft.load(cells, draft.apply("and", index, -2), "ui64"),
            lambda: draft.store(value, cells, index, "ui32"),
            lambda: draft.store(value, cells, index, "ui32"),
            lambda: draft.op(f"atomic add, {value}, {cells}[{draft.value(index)}] : ui32"),
        )()

    def step(counter=None):
        if draft.chance(35):
            who = draft.pick(draft.id, draft.local)
            draft.branch(draft.apply("cmp eq,", who, draft.pick(0, 1, 2, 33)), access)
        else:
            access()
        if draft.chance(40):
            draft.line(f"vyre.barrier {draft.pick(*scopes)}")

    for _ in range(draft.pick(2, 3, 4)):
        draft.repeat(0, 2, step) if draft.chance(20) else step()
    return draft.text()

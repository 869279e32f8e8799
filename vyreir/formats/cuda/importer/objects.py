"""How objects get their first value: braces, constructors, copies and arguments."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, takewhile

from vyreir.diagnostics.limits import MAX_OPS, TOO_MANY_OPS
from vyreir.dialect.collecting import grouped
from vyreir.formats.cuda.importer.context import Context, Frame
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.cxx_types import MOST_UNROLLED, CxxType, can_write_through
from vyreir.formats.cuda.importer.op_counts import DEEPEST_CALL
from vyreir.formats.drafting.draft import PastALimit
from vyreir.formats.drafting.pointers import Buffer, Offset, Place, Pointer, Variable, bytes_of

_MOST_RECURSIVE_CALLS = 10_000
_MAKE_AN_OBJECT = ("CallExpr", "InitListExpr", "CXXFunctionalCastExpr")


def initialise(context: Context, place: Place, source: Node) -> None:
    bare = source.bare()
    if bare.kind == "CXXFunctionalCastExpr" and context.types.of(bare) is place.type:
        bare = bare.operands[-1].bare() if place.type.kind == "record" else bare
    is_list = place.type.kind == "record" and context.types.of(bare).kind == "array"
    if bare.kind == "InitListExpr" and not is_list:
        _from_braces(context, place, bare)
    elif is_construction(bare) and context.types.of(bare) is place.type:
        construct(context, place, bare)
    elif place.type.kind == "reference":
        context.memory.store(place, referent(context, source, place.type).pointer)
    elif place.type.kind == "array" and bare.kind == "UnexposedExpr" and bare.operands:
        place.type.require_plain_copy()
        copy(context, place, context.lvalue(bare.operands[0]))  # as in `auto [a, b] = array`
    elif place.type.kind == "array":
        _from_string(context, place, bare)
    elif _image(place) and (type := context.types.of(source).scalar) and _folds(context, source):
        assert source.constant is not None
        number = context.draft.const(source.constant, type)
        context.memory.store(place, context.convert(number, place.type))
    else:
        context.memory.store(place, context.convert(context.value(source), place.type))


def _image(place: Place) -> Variable | None:
    target = place.pointer.target
    return target if isinstance(target, Variable) and target.is_image else None


def _folds(context: Context, source: Node) -> bool:
    """Clang ignores side effects, which an initialiser can have only inside a function."""
    return source.constant is not None and (not context.frame.caller or not source.may_have_effects)


def text_of(string: Node) -> bytes:
    """libclang spells it with escapes that Python reads alike."""
    if string.kind != "StringLiteral" or not string.name.startswith('"'):
        raise Refusal("a wide string is not supported")
    return bytes(ast.literal_eval(f"b{string.name}"))


def _from_string(context: Context, array: Place, string: Node) -> None:
    text, element = text_of(string), array.type.inner
    assert element.scalar is not None
    for index, byte in enumerate(text):
        character = Place(array.pointer.moved(index), element)
        context.memory.store(character, context.draft.const(byte, element.scalar))
    _clear_from(context, array, len(text), string)


def _clear_from(context: Context, array: Place, start: int, node: Node) -> None:
    _for_each_element(context, node, array, start, lambda rest: _take(context, rest, deque(), node))


def referent(context: Context, source: Node, reference: CxxType) -> Place:
    """What a reference is bound to."""
    braces = source.bare()
    if braces.kind == "InitListExpr" and len(braces.operands) == 1:
        # `T &r{x}` names x itself, if x is a T or derives from one.
        type: CxxType | None = context.types.of(braces.operands[0])
        while type and type is not reference.inner:
            type = type.base if type.kind == "record" else None
        source = braces.operands[0] if type else source
    if can_write_through(reference.raw):
        return context.lvalue(source)
    return context.materialise(context.lower(source), source)


def followed(context: Context, field: Place) -> Place:
    """A field that is a reference stands for what it is bound to."""
    if field.type.kind != "reference":
        return field
    return Place(context.as_pointer(context.memory.load(field)), field.type.inner)


def is_construction(node: Node) -> bool:
    callee = node.referenced if node.kind == "CallExpr" else None
    return callee is not None and callee.kind == "CXXConstructor"


def _require_few_steps(type: CxxType) -> None:
    if type.unrolled_count > MAX_OPS:
        raise PastALimit(TOO_MANY_OPS)


def _for_each_element(
    context: Context, key: Node, array: Place, start: int, action: Callable[[Place], None]
) -> None:
    element, count = array.type.inner, array.type.count or 0

    def at(offset: Offset) -> None:
        action(Place(array.pointer.moved(offset), element))

    if isinstance(array.pointer.target, Buffer) and count - start > MOST_UNROLLED:
        loop = (context.key(key), element, array.pointer.offset.constant)
        context.repeat(loop, start, count, lambda index: at(Offset.scaled(index, element.size)))
        return
    image = _image(array)
    for index in range(start, count):
        at(Offset(index * element.size))
        # The elements are made alike, and an image need not spell out its zeros.
        if image and index == start and _is_blank(image, array.pointer.moved(index * element.size)):
            return
        context.draft.count_work()


def _is_blank(image: Variable, start: Pointer) -> bool:
    """Whether the cells last written, from `start` on, are all zero bits."""
    last = takewhile(lambda cell: cell[0] >= start.offset.constant, reversed(image.cells.items()))
    return not any(any(bytes_of(value)) for _, value in last)


def parts(context: Context, place: Place) -> Iterator[tuple[Place, Node | None]]:
    """Its base, and then its fields."""
    type = place.type
    if type.bases:
        if type.base is None:
            raise Refusal(f"the base class of '{type}' cannot be initialised this way")
        yield Place(place.pointer, type.base), None
    for field in type.fields:
        yield _field(context, place, field), field


def _field(context: Context, whole: Place, field: Node) -> Place:
    pointer = whole.pointer.moved(whole.type.fields[field])
    return Place(pointer, context.types.of(field), bits=whole.type.bits_of(field))


def _from_braces(context: Context, place: Place, braces: Node) -> None:
    """libclang shows the list as it was written, with its inner braces left out."""
    _require_no_destructor(place.type)
    items = deque(braces.operands)
    marked = (n for n in items if n.kind == "UnexposedExpr" and context.types.of(n).kind == "void")
    if not all(len(each.children) == 2 and _designated(each) for each in marked):
        raise Refusal("a designator other than one field's name is not supported")
    is_copy = len(items) == 1 and _is_whole(context, items[0], place.type)
    if not is_copy and (constructor := _only_constructor(context, place.type, len(items))):
        _run_constructor(context, constructor, braces, braces.operands, place)
        return
    if place.type.kind in ("array", "record") and not is_copy:
        _fill(context, place, items, braces)
    else:
        _take(context, place, items, braces)
    if items:
        raise Refusal("this list of initialisers is not supported")


def _only_constructor(context: Context, type: CxxType, count: int) -> Node | None:
    """libclang does not show which one inner braces call, so it must be the only one that fits."""
    if type.kind != "record" or type.declaration.template or type.declaration.in_prelude:
        return None
    fitting = []
    for each in type.constructors:
        given = [context.types.of(parameter) for parameter in each.parameters]
        if each.kind != "CXXConstructor" or "initializer_list" in "".join(map(str, given)):
            return None
        if sum(not parameter.initializer for parameter in each.parameters) <= count <= len(given):
            is_plain = len(given) == count and all(t.kind in ("scalar", "pointer") for t in given)
            fitting.append(each if is_plain else None)
    return fitting[0] if len(fitting) == 1 else None


def _designated(item: Node) -> Node | None:
    """The field in `.field = value`."""
    designator = item.child("MemberRef") if item.kind == "UnexposedExpr" else None
    return designator and designator.referenced


def _is_whole(context: Context, item: Node, type: CxxType) -> bool:
    is_text = item.kind == "StringLiteral" and type.kind == "array" and bool(type.inner.scalar)
    return is_text or context.types.of(item) is type


def _fill(context: Context, place: Place, items: deque[Node], braces: Node) -> None:
    type = place.type
    _require_few_steps(type)
    if type.kind == "array":
        index = 0
        while items and not _designated(items[0]) and index < (type.count or 0):
            element = Place(place.pointer.moved(index * type.inner.size), type.inner)
            _take(context, element, items, braces)
            index += 1
        _clear_from(context, place, index, braces)
        return
    if type.constructors and not items and not type.is_trivial:
        _by_default(context, place, braces, is_cleared=True)
        return
    # The prelude's pairs have constructors that only fill in their fields.
    if type.constructors and not (type.is_trivial and (not items or type.declaration.in_prelude)):
        raise Refusal(f"name the type '{type}' before these braces", "as in T{...} or T(...)")
    if type.is_union and not items and not type.is_trivial:
        _members(context, place, braces, {}, is_cleared=True)
        return
    found = list(parts(context, place))
    if type.is_union:
        named = items and _designated(items[0])
        found = [each for each in found if each[1] is named] or found[:1]
    for part, field in found:
        own = items
        if items and (named := _designated(items[0])):
            own = deque(items.popleft().operands if named is field else ())
        if not own and field and (default := _default_initialiser(context, field)):
            _from_default(context, place, part, default)
        else:
            _take(context, part, own, braces)


def _take(context: Context, place: Place, items: deque[Node], braces: Node) -> None:
    is_whole = items and (
        items[0].kind == "InitListExpr" or _is_whole(context, items[0], place.type)
    )
    if place.type.kind in ("array", "record") and not is_whole:
        _fill(context, place, items, braces)
    elif items:
        if items[0].bare().kind not in _MAKE_AN_OBJECT:
            place.type.require_plain_copy()
        initialise(context, place, items.popleft())
    else:
        context.memory.store(place, context.memory.zero(place.type.leaves[0]))


def _default_initialiser(context: Context, field: Node) -> Node | None:
    """A field's children also hold its array bounds and template arguments."""
    last = field.operands[-1] if field.operands else None
    if last is None or last.position.offset < field.position.offset:
        return None
    is_bound = context.types.of(field).has_bounds and last.bare().kind != "InitListExpr"
    return None if is_bound else last


def _from_default(context: Context, whole: Place, part: Place, default: Node) -> None:
    outer, context.frame.this = context.frame.this, whole.pointer
    initialise(context, part, default)
    context.frame.this = outer


def construct(context: Context, place: Place, node: Node) -> None:
    constructor, arguments = node.referenced, node.parameters
    assert constructor is not None
    _require_no_destructor(place.type)
    if not is_compiler_written(constructor):
        run = partial(_run_constructor, context, constructor, node, arguments)
        _each_object(context, node, place, run)
    elif arguments:
        copy(context, place, to_copy(context, arguments[0]))
    else:
        # `T()` clears the object. `T x;` need not, but looks the same, and may.
        _by_default(context, place, node, is_cleared=True)


def _require_no_destructor(type: CxxType) -> None:
    if type.has_destructor:
        raise Refusal(f"'{type.innermost}' has a destructor, which is not supported")


def is_compiler_written(function: Node) -> bool:
    return (function.definition or function).ask("CXXMethod_isDefaulted")


def to_copy(context: Context, source: Node) -> Place:
    return context.materialise(context.lower_to_read(source), source)


def copy(context: Context, target: Place, source: Place) -> None:
    if target.type.holds_mutable_closure:
        raise Refusal("copying a mutable lambda is not supported")
    if target.type.has_custom_copy_inside:
        raise Refusal(f"copying a '{target.type}', whose members copy themselves, is not supported")
    context.memory.store(target, context.memory.load(source._replace(type=target.type)))


def _each_object(
    context: Context, node: Node, place: Place, action: Callable[[Place], None]
) -> None:
    if place.type.kind == "array":
        _require_few_steps(place.type)
        within = partial(_each_object, context, node, action=action)
        _for_each_element(context, node, place, 0, within)
    else:
        action(place)


def _by_default(context: Context, place: Place, node: Node, is_cleared: bool = False) -> None:
    """What happens to an object that nothing initialises."""
    type = place.type
    _require_few_steps(type)
    if type.innermost.kind != "record" or type.innermost.is_trivial:
        if is_cleared:
            _take(context, place, deque(), node)
    elif type.kind == "array":
        _each_object(context, node, place, lambda one: _by_default(context, one, node, is_cleared))
    elif type.constructors:
        _run_default_constructor(context, place, node, is_cleared)
    else:
        _members(context, place, node, {}, is_cleared)


def _run_default_constructor(context: Context, place: Place, node: Node, is_cleared: bool) -> None:
    type = place.type
    found = (each for each in type.members if each.ask("CXXConstructor_isDefaultConstructor"))
    constructor = next(found, None)
    if constructor is None:
        raise Refusal(f"the default constructor of '{type}' cannot be found")
    is_empty = constructor.body and not constructor.body.children and not constructor.operands
    if is_empty or is_compiler_written(constructor):
        _members(context, place, node, {}, is_cleared)
    elif constructor.parent is type.declaration:
        defaults = [each.initializer for each in constructor.parameters if each.initializer]
        _run_constructor(context, constructor, node, defaults, place)
    else:  # libclang shows only the template's constructor, and not this instance's
        raise Refusal(f"a member of type '{type}' must be initialised by name")


def _members(
    context: Context, place: Place, node: Node, given: dict[Node, Node], is_cleared: bool = False
) -> None:
    type = place.type
    if type.bases and type.declaration not in given:
        if type.base:
            _by_default(context, Place(place.pointer, type.base), node, is_cleared)
        elif type.inherited_bytes and not _has_inert_base(context, type):
            raise Refusal(f"the base class of '{type}' must be initialised by name")
        elif is_cleared:
            context.memory.store(place, [None] * len(type.leaves))
    fields = list(type.fields)
    inner = grouped((_holder(context, each, type), each) for each in given)
    if type.is_union:  # only one of its fields begins to live
        named = [each for each in fields if each in inner]
        defaulted = [each for each in fields if _default_initialiser(context, each)]
        fields = named or defaulted or fields
    for field in fields:
        part = _field(context, place, field)
        if field in given:
            _from_member_initialiser(context, part, given[field])
        elif field in inner:
            _members(context, part, node, {each: given[each] for each in inner[field]})
        elif default := _default_initialiser(context, field):
            _from_default(context, place, part, default)
        else:
            _by_default(context, part, node, is_cleared)


def _holder(context: Context, member: Node, type: CxxType) -> Node:
    """The field of `type` that is it, or the anonymous struct or union which it lies in."""
    record = member.parent
    if member in type.fields or member is type.declaration or not record or not record.parent:
        return member
    return _holder(context, anonymous_field(context, record), type)


def anonymous_field(context: Context, record: Node) -> Node:
    outer, type = record.parent, context.types.of(record)
    if outer is None or context.types.of(outer).kind != "record":
        raise Refusal("an anonymous union outside a struct is not supported")
    return next(each for each in context.types.of(outer).fields if context.types.of(each) is type)


def _has_inert_base(context: Context, type: CxxType) -> bool:
    """Whether making it surely does nothing. libclang shows only the base's template."""
    held, bases = [*type.template_arguments], list(type.bases)
    seen = set()
    for base in bases:
        use = base.child("TemplateRef")
        template = use.referenced.definition if use and use.referenced else None
        if template is None or template in seen:  # a recursive one ends in a specialization
            return False
        seen.add(template)
        members = template.children
        fields = [each for each in members if each.kind == "FieldDecl"]
        if any(each.is_constructor for each in members):
            return False
        if any(_default_initialiser(context, field) for field in fields):
            return False
        held += map(context.types.of, fields)
        bases += [each for each in members if each.kind == base.kind]
    return all(each.innermost.kind != "record" or each.innermost.is_trivial for each in held)


def _from_member_initialiser(context: Context, part: Place, source: Node) -> None:
    if source.kind == "UnexposedExpr" and not source.children and source.constant is None:
        _take(context, part, deque(), source)  # `member()`
    else:
        initialise(context, part, source)


def _run_constructor(
    context: Context, constructor: Node, node: Node, arguments: Sequence[Node], place: Place
) -> None:
    with inlined(context, constructor, node, arguments, place.pointer) as body:
        given: dict[Node, Node] = {}
        is_delegating = False
        for before, source in pairwise(context.frame.function.children):
            if not source.is_expression or before.kind == "ParmDecl":
                continue
            if before.kind == "MemberRef" and before.referenced:
                given[before.referenced] = source
            elif (type := context.types.of(source)).kind == "record":
                initialise(context, Place(place.pointer, type), source)
                is_delegating = type is place.type
                given[place.type.declaration] = source
        if not is_delegating:
            _members(context, place, node, given)
        context.lower(body)


def readable(context: Context, callee: Node) -> Node:
    """Its definition, if clang read that as it was written."""
    function = callee.definition
    if function is None or function.body is None:
        if callee.template and callee.ask("isInvalidDeclaration"):
            context.soundness.require(callee.template)
        raise Refusal(f"'{callee.name}' has no definition that the importer can see")
    if why := context.memory.lessons.unread.get(function):
        raise Refusal(why)
    context.soundness.require(function)
    return function


@contextmanager
def inlined(
    context: Context, callee: Node, call: Node, arguments: Sequence[Node], this: Pointer | None
) -> Iterator[Node]:
    """Pass the arguments and enter the function. Gives its body, for the caller to lower."""
    function, caller = readable(context, callee), context.frame
    assert function.body is not None
    callers = [each.function for each in caller.and_callers()]
    if len(callers) > DEEPEST_CALL:
        raise PastALimit(f"calls go past the limit of {DEEPEST_CALL} inside one another")
    if len(arguments) != len(function.parameters):
        raise Refusal(f"'{callee.name}' takes a variable number of arguments")
    context.called[function] = None
    context.draft.count_work()
    context.recursive_calls += function in callers
    if context.recursive_calls > _MOST_RECURSIVE_CALLS:
        raise PastALimit(f"it goes past the limit of {_MOST_RECURSIVE_CALLS:,} calls")
    frame = Frame(function, context.path_through((call, function)), caller, this)
    passed = zip(function.parameters, callee.parameters, arguments, strict=True)
    for parameter, declared, argument in passed:
        source, type = _given_or_default(argument, declared), context.types.of(parameter)
        if type.kind == "reference":
            frame.variables[parameter] = referent(context, source, type)
            continue
        name = "" if function.in_prelude else parameter.name
        place = context.memory.allocate((parameter, frame.path), name, type.decayed)
        initialise(context, place, source)
        frame.variables[parameter] = place
    context.frame = frame
    with context.flow.construct("function", frame.path):
        yield function.body
    context.frame = caller


def _given_or_default(argument: Node, parameter: Node) -> Node:
    is_omitted = argument.kind == "UnexposedExpr" and not argument.position.file
    return (parameter.initializer or argument) if is_omitted and not argument.children else argument

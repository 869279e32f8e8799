"""Statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from vyreir.dialect.types import I1
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.declarations import declare
from vyreir.formats.cuda.importer.labels import Span, Step, steps_of
from vyreir.formats.cuda.importer.objects import initialise
from vyreir.formats.cuda.importer.printed import header_parts
from vyreir.formats.cuda.importer.unrolling import unroll_mark
from vyreir.formats.drafting.draft import Region, Value
from vyreir.formats.drafting.memory import Cell
from vyreir.formats.drafting.pointers import Offset, Place, Pointer, Variable


def _sequence(context: Context, steps: Sequence[Step], start: int = 0) -> None:
    for index in range(start, len(steps)):
        step = steps[index]
        if context.flow.live.number != 1:
            node = step.label if isinstance(step, Span) else step
            context.draft.at = context.position_of(node) or context.draft.at
            context.flow.while_live(partial(_sequence, context, steps, index))
            return
        if isinstance(step, Span):
            _span(context, step)
            continue
        context.lower(step, is_used=False)
        if step.kind == "ReturnStmt":
            return


def _span(context: Context, span: Span) -> None:
    flow, key = context.flow, context.key(span.label)

    def once() -> None:
        with flow.construct(f"{span.label.name}:", key):
            _sequence(context, span.steps)
            if span.is_loop:
                flow.while_live(partial(flow.leave, "retry"))

    if span.is_loop:
        flow.loop(key, partial(context.draft.truth, True), once, lambda: None, False, kind="retry")
    else:
        once()


def _goto(context: Context, node: Node) -> None:
    kind = f"{node.children[0].name}:"
    if all(each.kind != kind for each in context.flow.exits):
        raise Refusal("a goto into a block or a loop is not supported")
    context.flow.leave(kind)


def _statement_expression(context: Context, node: Node) -> Result:
    statements, type = node.children[0].children, context.types.of(node)
    if node.may_jump:
        raise Refusal("a jump out of a statement expression is not supported")
    _sequence(context, steps_of(statements if type.kind == "void" else statements[:-1]))
    return None if type.kind == "void" else context.value(statements[-1])


def _wrapped(context: Context, node: Node) -> None:
    """A label, or attributes such as `#pragma unroll`, before a statement."""
    inner = [child for child in node.children if not child.kind.startswith("attribute")]
    if len(inner) != 1:
        raise Refusal("this kind of statement is not supported")
    context.lower(inner[0])


def _declarations(context: Context, node: Node) -> None:
    for child in node.children:
        if child.kind == "VarDecl" or child.bindings:
            declare(context, child)
        elif child.ask("Cursor_isAnonymousRecordDecl"):
            # Only its uses show the variable that `union { … };` declares.
            for variable in context.frame.function.names:
                if variable.is_variable and context.types.of(variable) is context.types.of(child):
                    declare(context, variable)


def _test(context: Context, parts: Sequence[Node]) -> Value:
    """A condition, after the variable that it may declare."""
    for variable in parts[:-1]:
        declare(context, variable)
    return context.condition(parts[-1]) if parts else context.draft.truth(True)


def _if(context: Context, node: Node) -> None:
    variables = [child for child in node.children if child.kind == "VarDecl"]
    parts = node.children[len(variables) :]
    has_init = not parts[0].is_expression
    if len(parts) > 2 and parts[1].is_expression and context.types.of(parts[1]).scalar is I1:
        has_init = len(header_parts(context.frame.function, node)) > 1
    if has_init:
        context.lower(parts[0])
    test, *arms = parts[has_init:]
    condition = _test(context, [*variables, test])
    actions = [partial(context.lower, arm) for arm in arms]
    if actions:
        context.flow.branch(condition, *actions)


def _loop(
    context: Context, node: Node, test: Sequence[Node], body: Node, step: Sequence[Node] = ()
) -> None:
    context.flow.loop(
        context.key(node),
        lambda: _test(context, test),
        lambda: context.lower(body),
        lambda: _sequence(context, step),
        test_first=node.kind != "DoStmt",
        attributes=unroll_mark(context.frame.function, node),
        counters=partial(_counters, context, test, step),
    )


def _counters(context: Context, test: Sequence[Node], step: Sequence[Node]) -> list[Cell]:
    """What `i++` or `i += n` moves, unless the loop makes no trip."""
    moves = [each for each in step if each.kind in ("UnaryOperator", "CompoundAssignOperator")]
    variable = moves[0].operands[0].bare().named if moves else None
    place = context.frame.variables.get(variable) if variable else None
    if place is None or not isinstance(target := place.pointer.target, Variable):
        return []
    with context.draft.inside(Region()), context.memory.tentatively():
        is_entered = _test(context, test).number != 0
    return [(target, place.pointer.offset.constant)] * is_entered


def _for(context: Context, node: Node) -> None:
    *parts, body = node.children
    written = [part for part in parts if part.kind != "VarDecl"]
    present = [len(written) == 3] * 3
    if 0 < len(written) < 3:
        present = header_parts(context.frame.function, node)
    if len(present) != 3 or sum(present) != len(written):
        raise Refusal("the header of this loop cannot be made out")
    if present[0]:
        context.lower(parts.pop(0))
    step = [parts.pop()] if present[2] else []
    _loop(context, node, parts, body, step)


def _while(context: Context, node: Node) -> None:
    _loop(context, node, node.children[:-1], node.children[-1])


def _do(context: Context, node: Node) -> None:
    body, test = node.children
    if test.bare().kind in ("IntegerLiteral", "CXXBoolLiteralExpr") and not test.constant:
        # The `do { } while (0)` of a macro.
        with context.flow.construct("loop", context.key(node)):
            context.flow.iterate_once(context.key(node), lambda: context.lower(body))
    else:
        _loop(context, node, [test], body)


def _range_for(context: Context, node: Node) -> None:
    variable, sequence, body = node.children[-3:]
    is_plain = len(header_parts(context.frame.function, node)) == 1 and variable.initializer
    # Its initialiser is `*__begin`, converted, and that variable is the only way to the iterator.
    uses = variable.initializer.names if is_plain and variable.initializer else []
    begin = next((each for each in uses if each.name.startswith("__begin")), None)
    if begin is None or context.types.of(begin).kind != "pointer":
        raise Refusal("a range-based for is supported only over an array or a list in braces")
    first, count = _elements(context, context.materialise(context.lower(sequence), sequence))
    type, key, flow = context.types.of(begin), context.key(node), context.flow

    def visit(index: Value) -> None:
        context.frame.variables[begin] = iterator = context.temporary(begin, type)
        context.memory.store(iterator, first.moved(Offset.scaled(index, type.inner.size)))
        declare(context, variable)
        context.lower(body)

    if sequence.bare().kind != "InitListExpr":
        context.repeat(key, 0, count, visit)
        return
    with flow.construct("loop", key):  # written out, so that its numbers stay constants
        for index in range(count):
            once = partial(visit, context.draft.const(index))
            flow.while_live(partial(flow.iterate_once, key, once))


def _elements(context: Context, range: Place) -> tuple[Pointer, int]:
    """The first and their number, of an array, a `std::array` or a `std::initializer_list`."""
    type = range.type
    if type.kind == "array":
        return range.pointer, type.count or 0
    name = type.declaration.name if type.kind == "record" and type.declaration.in_prelude else ""
    if name == "array":
        return _elements(context, Place(range.pointer, type.parts[0]))
    match context.read(range) if name == "initializer_list" else None:
        case [Pointer() as first, Value(number=int(count))]:
            return first, count
    raise Refusal(f"a range-based for over a '{type}' is not supported")


def _cases(body: Node) -> list[tuple[list[Node], list[Node]]]:
    """Each run of labels with the statements after it. The first run has no labels."""
    groups: list[tuple[list[Node], list[Node]]] = [([], [])]
    for statement in body.children if body.kind == "CompoundStmt" else [body]:
        if statement.kind in ("CaseStmt", "DefaultStmt"):
            groups.append(([], []))
        while statement.kind in ("CaseStmt", "DefaultStmt"):
            if len(statement.children) > 2:
                raise Refusal("a range of cases is not supported")
            groups[-1][0].append(statement)
            statement = statement.children[-1]
        groups[-1][1].append(statement)
    return groups


def _switch(context: Context, node: Node) -> None:
    draft, memory, flow = context.draft, context.memory, context.flow
    if len(node.children) != 2 or len(header_parts(context.frame.function, node)) != 1:
        raise Refusal("a declaration in the header of a switch is not supported")
    subject, groups = context.number(node.children[0]), _cases(node.children[1])
    matches = {
        label: draft.cmp("eq", subject, draft.cast(context.number(label.children[0]), subject.type))
        for labels, _ in groups
        for label in labels
        if label.kind == "CaseStmt"
    }
    either = partial(draft.apply, "or")
    is_default = draft.apply("not", reduce(either, matches.values(), draft.truth(False)))
    # A later case may use a variable of an earlier one, which then has no initialiser.
    for _, statements in groups[:-1]:
        for statement in statements:
            if statement.kind == "DeclStmt":
                context.lower(statement)
        statements[:] = [each for each in statements if each.kind != "DeclStmt"]
    falling = memory.cell(("falling", context.key(node)), draft.truth(False))

    def run(statements: list[Node]) -> None:
        _sequence(context, steps_of(statements))
        memory.set(falling, flow.live)

    with flow.construct("switch", context.key(node)):
        for labels, statements in groups[1:]:
            tests = [matches.get(label, is_default) for label in labels]
            entered = reduce(either, tests, memory.number(falling))
            memory.set(falling, draft.truth(False))
            # No thread that left by an earlier case can match this one.
            flow.branch(entered, partial(flow.as_live, partial(run, statements)))


def _return(context: Context, node: Node) -> None:
    frame = context.frame
    for operand in node.operands:
        if frame.result:
            initialise(context, frame.result, operand)
        else:
            context.lower(operand)
    if frame.caller is None:
        context.draft.effect("return")
    else:
        context.flow.leave("function")


def _assembly(context: Context, node: Node) -> None:
    from vyreir.formats.cuda.importer.assembly import lower_assembly

    lower_assembly(context, node)


RULES: dict[str, Callable[[Context, Node], Result]] = {
    "CompoundStmt": lambda context, node: _sequence(context, steps_of(node.children)),
    "StmtExpr": _statement_expression,
    "UnexposedStmt": _wrapped,
    "LabelStmt": _wrapped,
    "DeclStmt": _declarations,
    "IfStmt": _if,
    "ForStmt": _for,
    "WhileStmt": _while,
    "DoStmt": _do,
    "CXXForRangeStmt": _range_for,
    "SwitchStmt": _switch,
    "ReturnStmt": _return,
    "GotoStmt": _goto,
    "BreakStmt": lambda context, node: context.flow.leave("loop", "switch"),
    "ContinueStmt": lambda context, node: context.flow.leave("iteration"),
    "GCCAsmStmt": _assembly,
    "NullStmt": lambda context, node: None,
}

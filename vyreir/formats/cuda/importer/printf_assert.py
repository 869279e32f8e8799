"""`printf` and `assert`. One that cannot be kept leaves a guess, so the audit still goes on."""

from __future__ import annotations

import re
from functools import partial
from typing import NamedTuple

from vyreir.dialect.printf import argument_types
from vyreir.dialect.types import SI32
from vyreir.formats.cuda.importer.context import Context, Result
from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.objects import text_of
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.pointers import Aggregate, Buffer, Pointer, Scalar

_CONVERSION = re.compile(rb"%([-+ #0-9.*hljzt]*)(.?)", re.DOTALL)
_PLAIN_STRING = re.compile(rb"%-?[0-9]{,3}(\.[0-9]{,3})?s")
_MOST_CHOICES = 4
"""Each doubles the number of prints."""


class _Choice(NamedTuple):
    """As in `ok ? "yes" : "no"`."""

    condition: Value
    if_true: bytes | None
    if_false: bytes | None


_Argument = Value | bytes | _Choice | None
"""None is a pointer, or a string that is not known."""


def lower_printf(context: Context, call: Node) -> Result:
    arguments = [_argument(context, each) for each in call.parameters]
    _print(context, arguments, _MOST_CHOICES)
    return context.draft.const(len(arguments) - 1, SI32)  # CUDA's counts arguments, not bytes


def _literal(node: Node) -> bytes | None:
    try:
        return text_of(node.bare()).partition(b"\0")[0]
    except Refusal:
        return None


def _has_text(node: Node) -> bool:
    return any(each.kind == "StringLiteral" for each in node.walk())


def _argument(context: Context, node: Node) -> _Argument:
    if not _has_text(node):
        value = context.value(node)
        return value if isinstance(value, Value) else _text_at(value)
    if node.bare().kind == "ConditionalOperator":
        test, if_true, if_false = node.bare().operands
        if not (_has_text(test) or if_true.may_have_effects or if_false.may_have_effects):
            return _Choice(context.condition(test), _literal(if_true), _literal(if_false))
    if node.may_have_effects:
        context.lower(node)
    return _literal(node)


def _text_at(pointer: Scalar | Aggregate) -> bytes | None:
    """Of a literal that was passed on, as `__FILE__` is to a function that reports an error."""
    if not isinstance(pointer, Pointer) or not isinstance(buffer := pointer.target, Buffer):
        return None
    if not buffer.is_literal or buffer.initial is None or pointer.offset.terms:
        return None
    return buffer.initial[pointer.offset.constant :].partition(b"\0")[0]


def _print(context: Context, arguments: list[_Argument], choices_left: int) -> None:
    draft = context.draft
    for index, choice in enumerate(arguments):
        if isinstance(choice, _Choice) and choices_left:
            before, after = arguments[:index], arguments[index + 1 :]
            then, otherwise = (
                partial(_print, context, [*before, side, *after], choices_left - 1)
                for side in (choice.if_true, choice.if_false)
            )
            context.flow.branch(choice.condition, then, otherwise)
            return
    try:
        format, values = _with_strings_in_place(*arguments)
        types = argument_types(format)
    except ValueError as error:
        draft.guess(f"this printf cannot be kept: {error}")
        return
    draft.effect("print", [draft.cast(*pair) for pair in zip(values, types, strict=True)], format)


def _with_strings_in_place(format: _Argument, *arguments: _Argument) -> tuple[str, list[Value]]:
    """A format without `%s`, and the numbers that it takes."""
    if not isinstance(format, bytes):
        raise ValueError("its format is not a string literal")
    rest, numbers = iter(arguments), []

    def replaced(conversion: re.Match[bytes]) -> bytes:
        if conversion[2] == b"s":
            text = next(rest, None)
            if not isinstance(text, bytes) or not _PLAIN_STRING.fullmatch(conversion[0]):
                raise ValueError("'%s' needs a string literal and a small, fixed width")
            return (conversion[0] % text).replace(b"%", b"%%")
        for _ in range(conversion[0].count(b"*") + (conversion[2] != b"%")):
            if not isinstance(number := next(rest, None), Value):
                raise ValueError(f"'{conversion[0].decode('latin-1')}' is not given a number")
            numbers.append(number)
        return conversion[0]

    try:
        return _CONVERSION.sub(replaced, format).decode(), numbers
    except UnicodeDecodeError:
        raise ValueError("its text is not UTF-8") from None


def lower_assert(context: Context, call: Node) -> None:
    draft, lessons = context.draft, context.memory.lessons
    if call in lessons.unread or not call.parameters:
        why = lessons.unread.get(call, "clang finds an error in an assert of this file")
        draft.guess(f"this assert cannot be kept: {why}", "add -D NDEBUG to leave every assert out")
        return
    condition, text = call.parameters
    passes_over, context.passes_over = context.passes_over, False
    try:
        holds = context.condition(condition)
    except Refusal as refusal:
        lessons.unread[call] = refusal.message
        lessons.count += 1
        raise
    context.passes_over = passes_over
    message = f"assertion failed: {(_literal(text) or b'').decode(errors='replace')}"
    context.flow.branch(draft.apply("not", holds), lambda: draft.effect("trap", detail=message))

"""
The one table of PTX instructions.

A row lists every modifier that its meaning accounts for. An instruction with any other, or with no
row, becomes a `vyre.opaque`, so nothing is ever given a meaning that it does not have.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from vyreir.dialect.fragments import ELEMENTS
from vyreir.dialect.types import UI32
from vyreir.formats.ptx import effects, values
from vyreir.formats.ptx.machine import Machine
from vyreir.formats.ptx.step import SINK, Step, Unmodelled
from vyreir.formats.ptx.syntax import Group, Instruction, Name, PtxError, names_in


class Row(NamedTuple):
    meaning: values.Meaning
    operands: tuple[int, ...]
    """How many it may have."""
    modifiers: frozenset[str]


def _row(meaning: values.Meaning, operands: int | tuple[int, ...], *words: Iterable[str]) -> Row:
    known = (word for each in words for word in (each.split() if isinstance(each, str) else each))
    return Row(meaning, (operands,) if isinstance(operands, int) else operands, frozenset(known))


_SIGNED, _BITS = "s16 s32 s64", "b16 b32 b64"
_INTEGERS = f"u16 u32 u64 {_SIGNED}"
_ANY = f"{_INTEGERS} {_BITS} f32 f64"
_STORED = f"{_ANY} u8 s8 b8 v2 v4"
_ORDERS = "weak volatile relaxed acquire release acq_rel cta gpu sys"
_HINTS = """L2::64B L2::128B L2::256B L2::cache_hint L1::no_allocate L1::evict_normal
    L1::evict_unchanged L1::evict_first L1::evict_last L2::evict_normal L2::evict_first
    L2::evict_last"""
_MATRICES = "sync aligned m8n8 x1 x2 x4 trans shared shared::cta b16"
_SHAPES = [shape for element in ELEMENTS.values() for shape in element.mma_shapes]
_WMMA_SHAPES = [shape for element in ELEMENTS.values() for shape in element.wmma_shapes]
_FRAGMENTS = (effects.SPACES, values.MMA_ELEMENTS, _WMMA_SHAPES, "sync aligned row col")
_ATOMICS = (effects.ATOMICS, effects.SPACES, _ORDERS, _ANY, "cas")

TABLE: dict[str, Row] = {
    **{k: _row(values.elementwise(k), 3, _INTEGERS) for k in ("add", "sub", "div", "rem")},
    **{k: _row(values.elementwise(k), 3, _INTEGERS) for k in ("min", "max")},
    **{k: _row(values.elementwise(k), 2, _SIGNED) for k in ("abs", "neg")},
    **{k: _row(values.elementwise(k), 3, _BITS, "pred") for k in ("and", "or", "xor")},
    "not": _row(values.elementwise("not"), 2, _BITS, "pred"),
    "popc": _row(values.elementwise("popcount"), 2, _BITS),
    "clz": _row(values.elementwise("clz"), 2, _BITS),
    "brev": _row(values.elementwise("reverse_bits"), 2, _BITS),
    "mul": _row(values.multiply, 3, _INTEGERS, "lo hi wide"),
    "mad": _row(values.multiply, 4, _INTEGERS, "lo hi wide"),
    "mul24": _row(values.multiply_narrow, 3, "lo u32 s32"),
    "mad24": _row(values.multiply_narrow, 4, "lo u32 s32"),
    "bmsk": _row(values.bit_mask, 3, "clamp wrap b32"),
    "shl": _row(values.shift, 3, _BITS),
    "shr": _row(values.shift, 3, _BITS, _INTEGERS),
    "shf": _row(values.funnel_shift, 4, "l r clamp wrap b32"),
    "prmt": _row(values.permute, 4, "b32"),
    "bfe": _row(values.extract_field, 4, _INTEGERS),
    "bfi": _row(values.insert_field, 5, _BITS),
    "bfind": _row(values.find_top_bit, 2, _INTEGERS, "shiftamt"),
    "lop3": _row(values.look_up, 5, "b32"),
    "setp": _row(values.compare, (3, 4), values.TESTS, _INTEGERS, _BITS, "and or xor"),
    "selp": _row(values.select, 4, _ANY),
    "mov": _row(values.move, 2, _ANY, "pred"),
    "cvt": _row(
        values.convert, (2, 3), _INTEGERS, "u8 s8 f16 bf16 f32 f64 rn rna tf32 f16x2 bf16x2"
    ),
    # An address means the same place in every space.
    "cvta": _row(values.move, 2, effects.SPACES, "to u32 u64"),
    "shfl.sync": _row(values.shuffle, 5, "up down bfly idx b32"),
    "vote.sync": _row(values.vote, 3, "ballot any all uni b32 pred"),
    "activemask": _row(values.active_mask, 1, "b32"),
    "redux.sync": _row(values.reduce_warp, 3, "add min max and or xor u32 s32 b32"),
    "mma": _row(
        values.matrix_product, 4, values.MMA_ELEMENTS, _SHAPES, "sync aligned row col satfinite"
    ),
    "ld": _row(effects.load, (2, 3), effects.SPACES, _ORDERS, _HINTS, _STORED, "ca cg cs lu cv nc"),
    "ldu": _row(effects.load, 2, _STORED, "global"),
    "st": _row(effects.store, (2, 3), effects.SPACES, _ORDERS, _HINTS, _STORED, "wb cg cs wt"),
    "atom": _row(effects.atomic, (3, 4), *_ATOMICS),
    "red": _row(effects.atomic, 2, *_ATOMICS),
    "ldmatrix": _row(effects.load_matrices, 2, _MATRICES),
    "stmatrix": _row(effects.store_matrices, 2, _MATRICES),
    "wmma.load": _row(effects.move_fragment, (2, 3), *_FRAGMENTS, "a b c"),
    "wmma.store": _row(effects.move_fragment, (2, 3), *_FRAGMENTS, "d"),
    "cp.async": _row(effects.copy, (3, 4, 5), _HINTS, "ca cg shared shared::cta global"),
    "cp.async.commit_group": _row(effects.commit, 0),
    "cp.async.wait_group": _row(effects.wait, 1),
    "cp.async.wait_all": _row(effects.wait, 0),
    **dict.fromkeys(("bar", "barrier"), _row(effects.barrier, (1, 2), "cta sync aligned")),
    "bar.warp.sync": _row(effects.warp_barrier, 1),
    **dict.fromkeys(("fence", "membar"), _row(effects.fence, 0, effects.SCOPES, "sc acq_rel")),
    "nanosleep": _row(lambda step: None, 1, "u32"),  # It may sleep for no time at all.
    "exit": _row(lambda step: step.draft.effect("return", detail=""), 0),
    "trap": _row(lambda step: step.draft.effect("trap", detail=""), 0),
}

_VALUE_OPCODES = """abs activemask add addc and bfe bfi bfind bmsk brev clz cnot copysign cos
    createpolicy cvt cvta div dp2a dp4a elect ex2 fma fns getctarank isspacep lg2 lop3 mad mad24
    madc mapa match max min mma mov movmatrix mul mul24 neg not or popc prmt rcp redux rem rsqrt sad
    selp set setp shf shfl shl shr sin slct sqrt sub subc szext tanh testp vote xor vabsdiff
    vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset
    vset2 vset4 vshl vshr vsub vsub2 vsub4"""
_ONLY_MAKE_VALUES = frozenset(_VALUE_OPCODES.split())
_HAVE_NO_RESULT = ("bar", "barrier", "bra", "brx", "nanosleep", "pmevent", "setmaxnreg")
_TAKE_DESCRIPTORS = ("wgmma", "tcgen05")


def run(machine: Machine, instruction: Instruction) -> None:
    """Whatever its guard says. Branches and labels are the caller's."""
    step, words = Step(machine, instruction), instruction.words
    length = next((n for n in (3, 2, 1) if ".".join(words[:n]) in TABLE), 0)
    row = TABLE.get(".".join(words[:length]))
    if row and row.modifiers.issuperset(words[length:]):
        if len(step.operands) not in row.operands:
            wanted = " or ".join(map(str, row.operands))
            raise step.error(f"has {len(step.operands)} operands, and takes {wanted}")
        with suppress(Unmodelled):
            row.meaning(step)
            return
    _stand_in(step)


def has_effects(instruction: Instruction) -> bool:
    words = instruction.words
    return words[0] not in _ONLY_MAKE_VALUES and words[:2] != ("wmma", "mma")


def may_touch_memory(instruction: Instruction) -> bool:
    in_brackets = (isinstance(each, Group) and each.mark == "[" for each in instruction.operands)
    return any(in_brackets) or instruction.words[0] in _TAKE_DESCRIPTORS


def results(instruction: Instruction) -> list[Name]:
    """PTX writes only to a first operand that is not an address."""
    words, operands = instruction.words, instruction.operands
    if not operands or (words[0] in _HAVE_NO_RESULT and "red" not in words) or "dealloc" in words:
        return []
    first = operands[0]
    return [] if isinstance(first, Group) and first.mark == "[" else names_in(first)


def destination(instruction: Instruction) -> str | None:
    if instruction.words[0] != "bra":
        return None
    if len(instruction.operands) != 1 or not isinstance(instruction.operands[0], Name):
        raise PtxError("'bra' takes one label", instruction.offset)
    return instruction.operands[0].text


def _stand_in(step: Step) -> None:
    machine, instruction, written = step.machine, step.instruction, results(step.instruction)
    # One with effects may also read its results, as `wgmma` does.
    given = step.operands[bool(written) and not has_effects(instruction) :]
    args, addresses = [], []
    for operand in given:
        names = [each for each in names_in(operand) if each.text != SINK]
        found = [step.raw(Name(each.text)) for each in names]
        if not isinstance(operand, (Name, Group)):
            found = [step.raw(operand)]
        args += found
        if step.opcode in _TAKE_DESCRIPTORS:  # their brackets are for tensor memory
            addresses += [each for each in found if each.type.bits == 64]
        elif isinstance(operand, Group) and operand.mark == "[":
            addresses += found[:1] or [step.draft.const(0)]
    types = [UI32 if each.text == SINK else machine.type_of(each.text) for each in written]
    made = machine.opaque(
        str(instruction), args, types, addresses if has_effects(instruction) else None
    )
    for result, value in zip(written, made, strict=True):
        step.assign(result, value)

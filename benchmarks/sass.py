"""
Runs the integer instructions of one workgroup of sm_75 to sm_90 machine code, to learn the address
of each lane at each access. Every load gives zero, so it suits only kernels whose addresses and
branches around accesses need no data. It shares nothing with the model but the cost of a request.
"""

import re
from collections import Counter, defaultdict
from functools import reduce
from math import prod

import numpy as np

from vyreir.dialect.keywords import Direction, Space
from vyreir.dialect.navigation import location_of
from vyreir.dialect.ops import BindingOp, ParamOp
from vyreir.dialect.types import type_of
from vyreir.hardware.requests import IDLE, bank_cost, sector_cost

WORD = 0xFFFFFFFF
_MOST_STEPS = 400_000
_FINISHED = 1 << 30
_NO_EFFECT = re.compile(
    r"LDGDEPBAR|BAR|BSSY|BSYNC|BREAK|BMOV|WARPSYNC|YIELD|DEPBAR|MEMBAR|ERRBAR|CGAERRBAR|CCTL|ENDCOLLECTIVE"
)
_GIVES_DATA = re.compile(r"[FDH]\w+|MUFU|I2FP?|IDP|REDUX|MATCH|TEX|TLD|B2R|SHFL|MOVM")
_COMPARISONS = {
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "EQ": np.equal,
    "NE": np.not_equal,
}
_LOGIC = {"AND": np.logical_and, "OR": np.logical_or, "XOR": np.logical_xor}


class Unsupported(Exception):
    pass


def parameters(kernel):
    """In the order of the source's declaration."""
    found = [
        op
        for op in kernel.block.ops
        if isinstance(op, ParamOp)
        or (isinstance(op, BindingOp) and op.is_external and "variable" not in op.attributes)
    ]
    return sorted(found, key=lambda op: (location_of(op).line, location_of(op).column))


def executed(code, facts):
    """Each pointer leads to a buffer of its own, and a number with no value is 0."""
    packed = b""
    for at, op in enumerate(parameters(facts.kernel), 1):
        size, value = 8, at << 40
        if isinstance(op, ParamOp):
            size, value = type_of(op.result).bytes, int(op.typical or 0)
        packed += bytes(-len(packed) % size) + (value % 256**size).to_bytes(size, "little")
    return Workgroup(code, facts.target, facts.kernel.workgroup_size, packed).run()


def signed(x):
    return (x ^ 0x80000000) - 0x80000000


def _float(bits):
    return np.asarray(bits).astype(np.uint32).view(np.float32).astype(np.float64)


def _bits(number):
    return np.asarray(number).astype(np.float32).view(np.uint32).astype(np.int64)


def _table(a, b, c, table):
    """LOP3's function of three inputs."""
    rows = (row for row in range(8) if table >> row & 1)
    terms = ((a if r & 4 else ~a) & (b if r & 2 else ~b) & (c if r & 1 else ~c) for r in rows)
    return reduce(np.bitwise_or, terms, a ^ a)


def _is_predicate(operand):
    return re.fullmatch(r"!?U?P[T\d]", operand) is not None


class Workgroup:
    """`figures` counts by memory space and name, and `widths` the requests of each instruction."""

    def __init__(self, code, target, block, parameters):
        """`parameters` are the kernel's, as bytes. The grid is this one workgroup."""
        self.code, self.target, self.threads = code, target, prod(block)
        self.figures, self.widths, self.ways = Counter(), Counter(), 0
        self.issued = Counter()
        """By whether an instruction is a shared access, and whatever its predicate."""
        thread = np.arange(self.threads)
        self.special = {"SR_LANEID": thread % 32, "SR_LTMASK": (1 << thread % 32) - 1}
        for at, axis in enumerate("XYZ"):
            self.special[f"SR_TID.{axis}"] = thread // prod(block[:at]) % block[at]
        start = np.array([*block, 1, 1, 1], "<u4").tobytes()
        self.constants = (
            start.ljust(0x210 if target.cuda_arch >= 900 else 0x160, b"\0") + parameters
        )
        self.registers = defaultdict(lambda: np.zeros(self.threads, np.int64))
        self.at = np.zeros(self.threads, np.int64)

    def run(self):
        """The threads that are furthest behind go first, so they meet again after a branch."""
        parsed = [
            (each, each.opcode.split(".")[1:], each.operands.replace(".reuse", "").split(", "))
            for each in self.code.instructions
        ]
        with np.errstate(all="ignore"):
            for _ in range(_MOST_STEPS):
                if (at := int(self.at.min())) >= _FINISHED:
                    return self
                instruction, modifiers, operands = parsed[at]
                self.active = self.at == at
                self.at[self.active] = at + 1
                self.issued[instruction.is_shared] += int(self.by_warp(1, 0).any(axis=1).sum())
                if instruction.guard:
                    self.active &= self.get(instruction.guard[1:]) != 0
                if self.active.any():
                    self.step(instruction, modifiers, operands)
        raise Unsupported("it runs too long")

    def get(self, operand, word=0):
        """`word` 1 is the upper half of a pair."""
        if operand[0] in "-~!" and not operand[1].isdigit():
            x = self.get(operand[1:], word)
            return 1 - x if operand[0] == "!" else (WORD ^ x) + (operand[0] == "-")
        if match := re.fullmatch(r"(U?[RP])(\d+)", operand):
            return self.registers[f"{match[1]}{int(match[2]) + word}"]
        if match := re.fullmatch(r"c\[(\w+)\]\[(.*)\]", operand):
            at = int(self.address(match[2])[self.active][0]) + 4 * word
            found = self.constants[at : at + 4] if match[1] == "0x0" else b""
            return np.full(self.threads, int.from_bytes(found, "little"))
        if re.fullmatch(r"-?0x\w+", operand):
            return np.full(self.threads, int(operand, 16) >> 32 * word & WORD)
        if operand in self.special:
            return self.special[operand]
        if re.fullmatch(r"U?RZ|SRZ|U?PT|SR_CTAID.\w|SR_CgaCtaId|SR_SWINHI|32@.*", operand):
            return np.full(self.threads, int(operand.endswith("PT")))
        raise Unsupported(f"the operand {operand}")

    def wide(self, operand):
        if operand[0] == "-" and not operand[1].isdigit():
            return -self.wide(operand[1:])
        return self.get(operand) | self.get(operand, 1) << 32

    def set(self, operand, value, words=1):
        if match := re.fullmatch(r"(U?[RP])(\d+)", operand):
            for word in range(words):
                name = f"{match[1]}{int(match[2]) + word}"
                part = np.asarray(value).astype(np.int64) >> min(32 * word, 63) & WORD
                self.registers[name] = np.where(self.active, part, self.registers[name])

    def address(self, text, is_wide=False):
        total = np.zeros(self.threads, np.int64)
        for term in text.split("+"):
            name, _, suffix = term.partition(".")
            if re.match(r"-?0x", name):
                total = total + int(name, 16)
            elif suffix == "64" or (is_wide and suffix != "U32"):
                total = total + self.wide(name)
            else:
                total = total + self.get(name) * (int(suffix[1:]) if suffix[:1] == "X" else 1)
        return total if is_wide else total & WORD

    def by_warp(self, values, filler):
        rows = np.full(-(-self.threads // 32) * 32, filler)
        rows[: self.threads] = np.where(self.active, values, filler)
        return rows.reshape(-1, 32)

    def step(self, instruction, modifiers, operands):
        name = instruction.name
        if instruction.access and name in ("LDSM", "STSM"):
            return self.matrices(instruction, operands)
        if instruction.access:
            return self.access(instruction, modifiers, operands)
        handler = getattr(self, name, None) or getattr(self, name.removeprefix("U"), None)
        if handler and handler(modifiers, *operands) is not NotImplemented:
            return None
        if _GIVES_DATA.fullmatch(name):
            self.set(operands[name == "SHFL"], 0, 1 + (name[0] == "D" or "F64" in modifiers[:1]))
        elif not _NO_EFFECT.fullmatch(name):
            raise Unsupported(f"the instruction {instruction.opcode}")
        return None

    def matrices(self, instruction, operands):
        """8 lanes name the rows of each, which takes as long as its busiest bank has rows."""
        is_load, count = instruction.name == "LDSM", instruction.bytes // 4
        rows = self.by_warp(self.address(operands[is_load].strip("[]")) // 16, IDLE)
        rows = rows[(rows != IDLE).any(axis=1), : 8 * count]
        ways = [max(Counter(row % 8 for row in set(each)).values()) for each in rows.reshape(-1, 8)]
        self.figures[Space.SHARED, "requests"] += len(rows)
        self.figures[Space.SHARED, "cost"] += sum(ways)
        self.ways = max(self.ways, *ways)
        if is_load:
            self.set(operands[0], 0, count)

    def access(self, instruction, modifiers, operands):
        (space, direction), size = instruction.access, instruction.bytes
        text = re.search(r"\[([^\[]*)\](?!\[)", instruction.operands.replace(".reuse", ""))[1]
        rows = self.by_warp(self.address(text, space == Space.GLOBAL) & (1 << 62) - 1, IDLE)
        rows = rows[(rows != IDLE).any(axis=1)]
        self.figures[space, "requests"] += len(rows)
        self.widths[space, direction, size] += len(rows)
        if space == Space.GLOBAL:
            self.figures[space, "cost"] += int(sector_cost(self.target, size, rows).sectors.sum())
        else:
            rule = Direction.STORE if "POPC" in modifiers else direction
            cost = bank_cost(self.target, rule, size, rows)
            self.figures[space, "cost"] += int(cost.wavefronts.sum())
            self.ways = max(self.ways, int(cost.ways.max()))
        if "[" not in operands[0]:
            # A compare-and-swap succeeds at once.
            self.set(operands[_is_predicate(operands[0])], "CAST" in modifiers, max(size // 4, 1))

    # One method for each instruction. Those of the uniform datapath have a U before the name.

    def EXIT(self, modifiers, *operands):
        self.at[self.active] = _FINISHED

    def BRA(self, modifiers, *operands):
        if "DIV" in modifiers:
            return
        if _is_predicate(operands[0]):
            self.active &= self.get(operands[0]) != 0
        self.at[self.active] = self.code.labels[operands[-1].strip("`()")]

    def CALL(self, modifiers, *operands):
        if "ABS" in modifiers:
            raise Unsupported("a call to a library")
        self.registers["return"] = np.where(self.active, self.at, self.registers["return"])
        self.BRA((), *operands)

    def RET(self, modifiers, *operands):
        self.at = np.where(self.active, self.registers["return"], self.at)

    def MOV(self, modifiers, to, source, *_):
        self.set(to, self.get(source))

    S2R = S2UR = R2UR = MOV

    def CS2R(self, modifiers, to, source):
        self.set(to, 0, 1 if "32" in modifiers else 2)

    def LDC(self, modifiers, to, source):
        value = self.wide(source)
        for name, mask in (("U8", 0xFF), ("S8", 0xFF), ("U16", 0xFFFF), ("S16", 0xFFFF)):
            value = value & mask if name in modifiers else value
        self.set(to, value, 1 + ("64" in modifiers))

    def _local(self, modifiers, text):
        start = int(self.address(text.strip("[]"))[self.active][0])
        words = 4 if "128" in modifiers else 2 if "64" in modifiers else 1
        return [f"local {start + 4 * word}" for word in range(words)]

    def STL(self, modifiers, place, source):
        for word, name in enumerate(self._local(modifiers, place)):
            self.registers[name] = np.where(
                self.active, self.get(source, word), self.registers[name]
            )

    def LDL(self, modifiers, to, place):
        for word, name in enumerate(self._local(modifiers, place)):
            self.set(f"R{int(to[1:]) + word}", self.registers[name])

    def _sum(self, to, terms, operands):
        """Predicates before the first number take the carries, and those after it bring them."""
        total = sum(terms) + sum(self.get(each) for each in operands[::-1][: _trailing(operands)])
        self.set(to, total)
        for at, carry in enumerate(operands[: _trailing(operands[::-1])]):
            self.set(carry, total >> 32 > at)

    def IADD3(self, modifiers, to, *operands):
        self._sum(to, [self.get(each) for each in operands if not _is_predicate(each)], operands)

    VIADD = IADD3

    def LEA(self, modifiers, to, *operands):
        a, b, *high, shift = (each for each in operands if not _is_predicate(each))
        low = self.get(a) & WORD
        if "HI" in modifiers:
            upper = self.get(high[0]) if high else signed(low) >> 32
            shifted = (low | upper << 32) >> 32 - int(shift, 16)
        else:
            shifted = low << int(shift, 16)
        self._sum(to, [shifted & WORD, self.get(b)], operands)

    def IMAD(self, modifiers, to, *operands):
        a, b, c = (each for each in operands if not _is_predicate(each))
        x, y = (self.get(each) & WORD for each in (a, b))
        product = x * y if "U32" in modifiers else signed(x) * signed(y)
        carry = self.get(operands[-1]) if "X" in modifiers else 0
        if "WIDE" not in modifiers and "HI" not in modifiers:
            return self.set(to, product + self.get(c) + carry)
        total = product + self.wide(c) + carry
        self.set(to, *((total >> 32, 1) if "HI" in modifiers else (total, 2)))
        if _is_predicate(operands[0]):
            self.set(operands[0], total.astype(np.uint64) < product.astype(np.uint64))
        return None

    def SHF(self, modifiers, to, low, count, high):
        is_wide, both = "64" in modifiers[-2] + modifiers[-1], self.get(low) | self.get(high) << 32
        count = self.get(count) % 32 if "W" in modifiers else self.get(count)
        count = np.minimum(count, 63 if is_wide else 32)
        if "L" in modifiers:
            result = both << count
        elif "S32" in modifiers or "S64" in modifiers:
            result = both >> count
        else:
            result = (both.astype(np.uint64) >> count.astype(np.uint64)).astype(np.int64)
        self.set(to, result >> 32 if "HI" in modifiers else result)

    def LOP3(self, modifiers, *operands):
        to, a, b, c, table = operands[-6:-1]
        result = _table(self.get(a), self.get(b), self.get(c), int(table, 16)) & WORD
        self.set(to, result)
        if len(operands) == 7:
            self.set(operands[0], result != 0)

    def PLOP3(self, modifiers, first, second, a, b, c, *tables):
        inputs = [self.get(x) if _is_predicate(x) else self.get(x[:-5]) >> 31 for x in (a, b, c)]
        for to, table in zip((first, second), tables, strict=True):
            self.set(to, _table(*inputs, int(table, 16)) & 1)

    def _ordered(self, modifiers, *operands):
        return [
            self.get(x) & WORD if "U32" in modifiers else signed(self.get(x) & WORD)
            for x in operands
        ]

    def ISETP(self, modifiers, to, other, a, b, also, lower=None):
        x, y = self._ordered(modifiers, a, b)
        holds = _COMPARISONS[modifiers[0]](x, y)
        if lower:
            holds = np.where(x == y, self.get(lower) != 0, holds)
        combine, also = next(_LOGIC[each] for each in modifiers if each in _LOGIC), self.get(also)
        self.set(to, combine(holds, also))
        self.set(other, combine(~holds, also))

    def SEL(self, modifiers, to, a, b, condition):
        self.set(to, np.where(self.get(condition), self.get(a), self.get(b)))

    def IMNMX(self, modifiers, to, *operands):
        numbers = self._ordered(modifiers, *operands[:-1])
        self.set(to, np.where(self.get(operands[-1]), np.min(numbers, 0), np.max(numbers, 0)))

    VIMNMX = VIMNMX3 = IMNMX

    def VIADDMNMX(self, modifiers, to, a, b, c, is_least):
        self.registers["R999"] = self.get(a) + self.get(b) & WORD
        self.IMNMX(modifiers, to, "R999", c, is_least)

    def IABS(self, modifiers, to, a):
        self.set(to, abs(signed(self.get(a))))

    def SGXT(self, modifiers, to, a, bits):
        sign = 0 if "U32" in modifiers else 1 << self.get(bits) - 1
        self.set(to, (self.get(a) & (1 << self.get(bits)) - 1 ^ sign) - sign)

    def BMSK(self, modifiers, to, start, bits):
        kept = 31 if "W" in modifiers else -1
        self.set(to, (1 << (self.get(bits) & kept)) - 1 << (self.get(start) & kept))

    def PRMT(self, modifiers, to, a, selector, b):
        both, result = self.get(a) | self.get(b) << 32, 0
        for byte in range(4):
            choice = self.get(selector) >> 4 * byte
            chosen = both >> (choice & 7) * 8 & 0xFF
            result = result | np.where(choice & 8, (chosen >> 7) * 0xFF, chosen) << 8 * byte
        self.set(to, result)

    def POPC(self, modifiers, to, a):
        self.set(to, [int(x).bit_count() for x in self.get(a)])

    def FLO(self, modifiers, to, a):
        highest = np.array([int(x).bit_length() - 1 for x in self.get(a)])
        self.set(to, np.where(highest < 0, -1, 31 - highest) if "SH" in modifiers else highest)

    def BREV(self, modifiers, to, a):
        self.set(to, [int(f"{x:032b}"[::-1], 2) for x in self.get(a)])

    def P2R(self, modifiers, to, _, rest, mask):
        bits = sum(self.get(f"P{at}") << at for at in range(7))
        self.set(to, bits & self.get(mask) | self.get(rest) & ~self.get(mask))

    def R2P(self, modifiers, _, source, mask):
        name, _, byte = source.partition(".B")
        for at in range(7):
            if int(mask, 16) >> at & 1:
                self.set(f"P{at}", self.get(name) >> at + 8 * int(byte or 0) & 1)

    def VOTE(self, modifiers, *operands):
        said = self.by_warp(self.get(operands[-1]), 0)
        ballot = (said << np.arange(32)).sum(axis=1).repeat(32)[: self.threads]
        everyone = self.by_warp(self.get(operands[-1]), 1).all(axis=1).repeat(32)[: self.threads]
        if len(operands) == 3:
            self.set(operands[0], ballot)
        self.set(operands[-2], everyone if "ALL" in modifiers else ballot != 0)

    VOTEU = VOTE

    # An integer division goes through a reciprocal, and a constant may be made of two halves.

    def I2F(self, modifiers, to, a):
        if "RP" not in modifiers:
            return NotImplemented
        number = self.wide(a) if "U64" in modifiers else self._ordered(modifiers, a)[0]
        return self.set(to, _bits(number) + (_float(_bits(number)) < number))

    def MUFU(self, modifiers, to, a):
        if modifiers != ["RCP"] or not re.fullmatch(r"U?R\d+", a):
            return NotImplemented
        return self.set(to, _bits(1 / _float(self.get(a))))

    def F2I(self, modifiers, to, a):
        if not re.fullmatch(r"R\d+", a):
            return NotImplemented
        number = np.clip(np.nan_to_num(_float(self.get(a))), -(2.0**63), 2.0**63).astype(np.uint64)
        return self.set(to, number, 1 + ("U64" in modifiers))

    def HFMA2(self, modifiers, to, *operands):
        if operands[:2] != ("-RZ", "RZ") or len(operands) != 4:
            return NotImplemented
        halves = np.array([float(each.replace("QNAN", "nan")) for each in operands[:1:-1]], "<f2")
        return self.set(to, int(halves.view("<u4")[0]))


def _trailing(operands):
    return next(at for at, each in enumerate(reversed(operands)) if not _is_predicate(each))

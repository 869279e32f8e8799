"""The basic blocks of machine code, their dominators, and the loops that they are in."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import pairwise

from vyreir.dialect.collecting import grouped, postorder, reachable
from vyreir.formats.cuda.machine.listing import Instruction, MachineCode
from vyreir.formats.structuring import dominators

_LABEL = re.compile(r"[.$\w]+")
_JUMPS = ("BRA", "BRX", "BRXU", "JMP")
_ENDS = ("EXIT", "RET")


@dataclass(eq=False)
class Block:
    instructions: list[Instruction]
    successors: list[Block] = field(default_factory=list)
    dominators: int = 0
    """A bit for each, itself included, by its place in the order of its function."""
    above: Block | None = None
    """Its immediate dominator."""

    @property
    def retries(self) -> bool:
        """A missing atomic is a load and a compare-and-swap, taken to succeed at once."""
        return any(".CAS" in each.opcode for each in self.instructions) and self in self.successors

    def dominates(self, other: Block) -> bool:
        return self.dominators & other.dominators == self.dominators


@dataclass(eq=False)
class Region:
    """A function or a loop."""

    ends: list[Block]
    """Those that return, or that start the next trip."""
    outer: Region | None = None
    blocks: list[Block] = field(default_factory=list)
    """Those that are in no inner loop, each after its dominators."""

    def always_runs(self, block: Block) -> bool:
        return all(map(block.dominates, self.ends))


def regions_of(code: MachineCode) -> list[Region]:
    """The kernel is first, and each loop follows the region round it."""
    blocks = _blocks(code)
    calls = (each for each in code.instructions if each.name == "CALL" and not _is_jump(each))
    entries = dict.fromkeys([0, *(at for each in calls for at in _targets(each, code))])
    return [region for entry in entries for region in _function(blocks[entry])]


def _is_jump(instruction: Instruction) -> bool:
    """ptxas leaves a long loop by calling a local label, and never returns."""
    is_local = instruction.name == "CALL" and ".L_" in instruction.operands
    return is_local or instruction.name in _JUMPS


def _targets(instruction: Instruction, code: MachineCode) -> list[int]:
    named = (code.labels.get(each) for each in _LABEL.findall(instruction.operands))
    return [at for at in named if at is not None and at < len(code.instructions)]


def _blocks(code: MachineCode) -> dict[int, Block]:
    """By the position of their first instruction."""
    instructions = code.instructions
    last = (at for at, each in enumerate(instructions) if _is_jump(each) or each.name in _ENDS)
    starts = sorted({0, *code.labels.values(), *(at + 1 for at in last), len(instructions)})
    blocks = {start: Block(instructions[start:end]) for start, end in pairwise(starts)}
    for start, end in pairwise(starts):
        final = instructions[end - 1]
        # `BRA.DIV` leads to a slow copy of the code, for a warp that has split.
        jumps = _is_jump(final) and ".DIV" not in final.opcode
        has_condition = final.guard or (final.name == "BRA" and "," in final.operands)
        goes_on = has_condition or not (jumps or final.name in _ENDS)
        following = [*(_targets(final, code) if jumps else []), *([end] if goes_on else [])]
        blocks[start].successors = [blocks[at] for at in following if at in blocks]
    return blocks


def _function(entry: Block) -> list[Region]:
    order = list(postorder([entry], lambda block: block.successors[::-1]))[::-1]
    before = grouped((after, block) for block in order for after in block.successors)
    places = {block: place for place, block in enumerate(order)}
    forward = [[places[e] for e in before.get(b, ()) if places[e] < places[b]] for b in order]
    for place, (block, above) in enumerate(zip(order, dominators(forward), strict=True)):
        block.above = order[above] if place else None
        block.dominators = order[above].dominators | 1 << place
    regions = [Region([each for each in order if each.instructions[-1].name in _ENDS])]
    innermost = dict.fromkeys(order, regions[0])
    for head in (each for each in order if not each.retries):
        if latches := [each for each in before.get(head, ()) if head.dominates(each)]:
            regions.append(Region(latches, innermost[head]))
            innermost |= dict.fromkeys(_body(head, latches, before), regions[-1])
    for block, region in innermost.items():
        region.blocks.append(block)
    return regions


def _body(head: Block, latches: list[Block], before: dict[Block, list[Block]]) -> list[Block]:
    return list(reachable(latches, lambda each: () if each is head else before.get(each, ())))

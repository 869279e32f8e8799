"""The two changes that a patch makes to a shared array: a wider row, or an index function."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import lcm
from typing import NamedTuple

from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.plans.layouts import LayoutPlan, plan_layouts, traffic_of
from vyreir.analysis.plans.merged_runs import merged_runs
from vyreir.execution.trace import Site
from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.importer.cxx_types import CxxType
from vyreir.formats.cuda.importer.unit import Unit, identifiers
from vyreir.formats.cuda.patch.edits import Edit
from vyreir.formats.cuda.patch.uses import Brackets, Obstacle, Uses
from vyreir.hardware.requests import WORD_BYTES
from vyreir.layout.formula import Formula
from vyreir.layout.layouts import Layout, Padding, Parts
from vyreir.layout.search import Strategy
from vyreir.layout.traffic import Traffic

# Text that needs no parentheses as an operand of anything, of a product, and of a sum.
_SIMPLE = re.compile(rb"[\w.]+")
_PRODUCT = re.compile(rb"[\w.\s*]+")
_SUM = re.compile(rb"[\w.\s*/+\-]+")


class Instance:
    """A shared array as one kernel uses it."""

    def __init__(self, facts: KernelFacts, plan: LayoutPlan, declaration: Node, unit: Unit) -> None:
        self.facts, self.plan, self.declaration = facts, plan, declaration
        self.kernel_name, self.label = facts.kernel.sym_name.data, plan.binding.label.data
        self.type: CxxType = unit.types.of(declaration)
        self.scalar_bytes = plan.binding.buffer.element.bytes
        self.length = plan.binding.buffer.length or 0

    @cached_property
    def sites(self) -> list[Site]:
        return sites_of(self.facts, self.label)

    @cached_property
    def traffic(self) -> Traffic:
        runs = merged_runs(self.facts)
        return traffic_of(self.plan.binding, self.sites, runs, self.facts.target)

    @property
    def per_element(self) -> int:
        """The binding's scalars in one element of the C++ array."""
        return max(self.type.innermost.size // self.scalar_bytes, 1)

    def span(self, uses: Uses) -> int:
        """The aligned runs of scalars that must stay whole."""
        return lcm(max(uses.widest // self.scalar_bytes, 1), *(site.op.span for site in self.sites))

    def widened(self, extra: int) -> Padding:
        row = self.type
        while row.inner.kind == "array":
            row = row.inner
        return Padding(row.size // self.scalar_bytes, extra * self.per_element)

    def growth(self, layout: Layout) -> int:
        return (layout.size(self.length) - self.length) * self.scalar_bytes


def sites_of(facts: KernelFacts, label: str) -> list[Site]:
    return [site for op, site in facts.trace.sites.items() if op.binding.label.data == label]


class Change(NamedTuple):
    instances: Sequence[Instance]
    layouts: Sequence[Layout]
    edits: list[Edit]
    summary: str

    @property
    def wavefronts(self) -> float:
        pairs = zip(self.instances, self.layouts, strict=True)
        return sum(instance.traffic.wavefronts(layout) for instance, layout in pairs)


class Changer:
    """Chooses the changes to one file, within each kernel's budget for shared memory."""

    def __init__(self, unit: Unit, code: bytes) -> None:
        self.unit, self.code = unit, code
        self._grown: dict[str, int] = {}
        self._names = {name for name, _ in identifiers(code, 0, len(code))} | set(unit.macros)

    def choose(self, instances: Sequence[Instance], uses: Uses) -> Change:
        """A wider declaration, unless an index function saves more."""
        change = self._widening(instances, uses)
        best = sum(each.plan.after for each in instances)
        if change is None or (round(change.wavefronts) > best and not uses.not_editable):
            if uses.not_editable:
                raise uses.not_editable
            function = self._index_function(instances, uses)
            if function and (change is None or function.wavefronts < change.wavefronts):
                change = function
        if change is None:
            reason = "no layout that was found moves whole elements and suits every kernel"
            raise Obstacle(reason, instances[0].declaration.position)
        for instance, layout in zip(change.instances, change.layouts, strict=True):
            name = instance.kernel_name
            self._grown[name] = self._grown.get(name, 0) + instance.growth(layout)
        return change

    def _helps(self, instances: Sequence[Instance], layouts: Sequence[Layout], uses: Uses) -> bool:
        """It is sound, fits, gains somewhere and loses nowhere, even once runs are merged."""
        gain = 0.0
        for instance, layout in zip(instances, layouts, strict=True):
            traffic, facts, growth = instance.traffic, instance.facts, instance.growth(layout)
            total = facts.shared_bytes + self._grown.get(instance.kernel_name, 0) + growth
            saved = traffic.wavefronts(None) - traffic.wavefronts(layout)
            if saved < 0 or (growth and total > facts.target.static_shared_bytes):
                return False
            if not layout.is_sound(instance.length, {instance.span(uses)}):
                return False
            if traffic.merged(layout).wavefronts > traffic.merged(None).wavefronts * (1 + 1e-9):
                return False
            gain += saved
        return gain > 0

    def _text(self, brackets: Brackets) -> bytes:
        return b" ".join(self.code[brackets.opening + 1 : brackets.closing].split())

    def _trimmed(self, brackets: Brackets) -> tuple[int, int]:
        """The start and the end of what the brackets hold, without its spaces and comments."""
        inside = self.code[brackets.opening + 1 : brackets.closing]
        return brackets.closing - len(inside.lstrip()), brackets.opening + 1 + len(inside.rstrip())

    def _is_safe_in(self, pattern: re.Pattern[bytes], text: bytes) -> bool:
        """Whether the text needs no parentheses. A macro may expand to anything."""
        for name, _ in identifiers(text, 0, len(text)):
            for file, start, end in self.unit.macros.get(name, ()):
                body = self.unit.code(file)[start + len(name) : end].strip()
                is_enclosed = re.fullmatch(rb"\([^()]*\)", body)
                if not re.fullmatch(rb"\d\w*", body) and not is_enclosed:
                    return False
        return bool(pattern.fullmatch(re.sub(rb"\([^()]*\)", b"_", text)))

    def _widening(self, instances: Sequence[Instance], uses: Uses) -> Change | None:
        first = instances[0]
        if len(uses.bounds) < 2 or not all(each.length for each in instances):
            return None
        round_the_banks = first.facts.target.banks * WORD_BYTES
        most = max(round_the_banks // min(each.type.innermost.size for each in instances), 1)

        def rank(extra: int) -> tuple[int, int]:
            costs = [
                (each.traffic.wavefronts(layout), each.traffic.merged(layout).requests)
                for each, layout in ((each, each.widened(extra)) for each in instances)
            ]
            return round(sum(cost[0] for cost in costs)), round(sum(cost[1] for cost in costs))

        for extra in sorted(range(1, most + 1), key=rank):
            layouts = [each.widened(extra) for each in instances]
            if self._helps(instances, layouts, uses):
                bound = self._text(uses.bounds[-1])
                start, end = self._trimmed(uses.bounds[-1])
                edits = [Edit(end, end, b" + %d" % extra)]
                if _is_decimal(bound):
                    edits = [Edit(start, end, b"%d" % (int(bound) + extra))]
                elif not self._is_safe_in(_SUM, bound):
                    edits = [Edit(start, start, b"("), Edit(end, end, b") + %d" % extra)]
                count = layouts[0].pitch // first.per_element
                return Change(instances, layouts, edits, f"rows of {count + extra}, not {count}")
        return None

    def _index_function(self, instances: Sequence[Instance], uses: Uses) -> Change | None:
        first = next(each for each in instances if each.plan.layout)
        is_fixed = all(_is_decimal(self._text(bound)) for bound in uses.bounds)
        if len({(each.scalar_bytes, each.per_element) for each in instances}) > 1:
            return None

        for layout in _proposals(first):
            # Parts are cut for one length, and a bound that is not a number may change.
            if layout is None or (isinstance(layout, Parts) and not is_fixed):
                continue
            layouts = [layout] * len(instances)
            moves_elements = all(
                layout.is_sound(each.length, {each.per_element}) for each in instances
            )
            if moves_elements and self._helps(instances, layouts, uses):
                name = self._unused_name(first.declaration.name)
                formula = _on_elements(layout, first.per_element)
                needs = _launch_needs(instances, layout)
                edits = [
                    self._definition(first.declaration, name, formula.text("i"), needs),
                    *self._flat_bounds(first, layout, name, uses, is_fixed),
                    *(edit for each in uses.subscripts for edit in self._call(name, each, uses)),
                ]
                return Change(instances, layouts, edits, f"the index {formula.text('i')}")
        return None

    def _unused_name(self, array: str) -> bytes:
        name, count = f"{array}_index", 1
        while name in self._names:
            count += 1
            name = f"{array}_index{count}"
        self._names.add(name)
        return name.encode("utf-8", "surrogateescape")

    def _definition(self, declaration: Node, name: bytes, formula: str, needs: str) -> Edit:
        """It goes above whatever holds the array, and above that one's comment."""
        file, _, _, offset = declaration.position
        extents = (each.extent for each in self.unit.declarations if each.extent.file == file)
        start = min(each.start for each in extents if each.start <= offset <= each.end)
        earlier = [m.end() for m in re.finditer(rb"[;{}]|#(?:\\\n|[^\n])*", self.code[:start])]
        at = earlier[-1] if earlier else 0
        if at and (gap := re.compile(rb"[ \t]*(//[^\n]*)?\n\s*").match(self.unit.text, at)):
            at = self.unit.text.rfind(b"\n", 0, gap.end()) + 1
        text = (
            b"// Where element i of %s is kept, so that a warp's accesses spread over the banks.\n"
        )
        text += b"%sstatic __host__ __device__ constexpr unsigned %s(unsigned i) { return %s; }\n\n"
        array = declaration.name.encode("utf-8", "surrogateescape")
        return Edit(at, at, text % (array, needs.encode(), name, formula.encode()))

    def _factor(self, brackets: Brackets) -> bytes:
        text = self._text(brackets)
        return text if self._is_safe_in(_PRODUCT, text) else b"(%s)" % text

    def _flat_bounds(
        self, array: Instance, layout: Layout, name: bytes, uses: Uses, is_fixed: bool
    ) -> list[Edit]:
        """One bound that has room for the layout, whatever a macro or template makes of it."""
        if array.declaration.is_extern:
            size = b""
        elif is_fixed:
            size = b"%d" % -(-layout.size(array.length) // array.per_element)
        else:
            size = b" * ".join(map(self._factor, uses.bounds))
            block = -(-layout.size(1) // array.per_element)
            rounded = b"(%s + %d) / %d * %d" % (size, block - 1, block, block)
            size = b"%s(%s)" % (name, size) if isinstance(layout, Padding) else rounded
        return [Edit(uses.bounds[0].opening + 1, uses.bounds[-1].closing, size)]

    def _call(self, name: bytes, subscripts: Sequence[Brackets], uses: Uses) -> list[Edit]:
        """`[row][col]` becomes `[name(row * PITCH + col)]`. Only the brackets are touched."""
        edits = []
        for position, brackets in enumerate(subscripts):
            opening, closing = brackets
            pitches = b"".join(b" * " + self._factor(each) for each in uses.bounds[position + 1 :])
            text = self._text(brackets)
            is_bare = self._is_safe_in(_SIMPLE if pitches else _SUM, text) or (
                len(subscripts) == 1 and b"," not in text
            )
            before, after = (b"", b"") if is_bare else (b"(", b")")
            edits += [
                Edit(opening, opening + 1, (b" + " if position else b"[%s(" % name) + before),
                Edit(closing, closing + 1, after + (pitches or b")]")),
            ]
        return edits


def _proposals(array: Instance) -> Iterator[Layout | None]:
    """Best first. Each but the plan's own takes a search."""

    def replanned(strategy: Strategy, budget: int | None = None) -> LayoutPlan:
        plans = plan_layouts(array.facts, strategy, budget)
        return next(plan for plan in plans if plan.binding is array.plan.binding)

    if array.declaration.is_extern and array.plan.extra_bytes:
        # The patch cannot edit the launch, so it asks for more memory only if that saves more.
        in_place = replanned("auto", budget=0)
        if in_place.after <= array.plan.after:
            yield in_place.layout
    yield array.plan.layout
    yield replanned("pad").layout


def _launch_needs(instances: Sequence[Instance], layout: Layout) -> str:
    """Comments, since whoever applies or reviews the patch may not see the messages."""
    lines = []
    for each in (each for each in instances if each.declaration.is_extern):
        size = each.length * each.scalar_bytes
        if growth := each.growth(layout):
            lines.append(f"{size + growth} bytes of dynamic shared memory in place of {size}")
        else:
            block = layout.size(1) * each.scalar_bytes
            lines.append(f"a multiple of {block} bytes of dynamic shared memory")
    return "".join(f"// The launch must ask for {line}.\n" for line in dict.fromkeys(lines))


def _on_elements(layout: Layout, scalars: int) -> Formula:
    """The layout as a function of whole elements, each of so many scalars."""
    formula: Formula = layout.apply(Formula() * scalars) // scalars
    if isinstance(layout, Padding) and layout.pitch % scalars == layout.extra % scalars == 0:
        formula = Padding(layout.pitch // scalars, layout.extra // scalars).apply(Formula())
    return formula


def _is_decimal(text: bytes) -> bool:
    return text.isdigit() and not text.startswith(b"0")

"""A kernel for each distinct launch of each instance, up to a limit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod

from vyreir.diagnostics.limits import MAX_OPS, MAX_THREADS
from vyreir.dialect.collecting import grouped
from vyreir.dialect.ops import Dims
from vyreir.execution.dependence import Dependence
from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.importer.file import IF_THE_BLOCK_IS_WRONG, Importer, shown
from vyreir.formats.cuda.importer.host.distinct import Variant, distinct, in_turns, variants
from vyreir.formats.cuda.importer.host.expressions import Met
from vyreir.formats.cuda.importer.host.walk import of_instance
from vyreir.formats.cuda.importer.instances import MOST_INSTANCES, arguments_in
from vyreir.formats.cuda.importer.kernel import Lowered
from vyreir.formats.cuda.importer.launches import Launch
from vyreir.formats.cuda.importer.op_counts import inlined_size
from vyreir.formats.cuda.importer.selection import Choice, Selection
from vyreir.formats.host import HostCall
from vyreir.formats.options import KernelOptions

MOST_LAUNCHES = 16
"""Of one instance."""
MOST_OPS = 100_000
"""In the instances of one template, unless the user names it."""


class EveryLaunch(Importer):
    def __init__(self, selection: Selection, choices: Sequence[Choice]) -> None:
        kept: list[Choice] = []
        self._left_out: dict[str, int] = {}
        for instances in grouped((each.at, each) for each in choices).values():
            met = [each for each in instances if each.function in selection.met]
            is_many = selection.is_thinned or len(instances) > MOST_INSTANCES
            most_ops = MAX_OPS if selection.options.kernels else MOST_OPS
            taken = _varied((met if is_many else None) or instances, most_ops)
            taken += [e for e in instances if _is_asked_for(e, selection) and e not in taken]
            self._left_out[taken[0].name] = len(instances) - len(taken)
            kept += taken
        super().__init__(selection, kept)
        self._lowered: dict[tuple[Node, int | None, Dims], Lowered] = {}
        self._may_share = False
        """Two launches may have the same sizes, so each gets a copy of the kernel."""
        self._has_guessed = False
        """Nothing gave the block of the latest kernel."""

    def _lower(self, function: Node, name: str, shared_bytes: int | None, block: Dims) -> Lowered:
        if (key := (function, shared_bytes, block)) not in self._lowered:
            self._lowered[key] = super()._lower(function, name, shared_bytes, block)
            self._hints = self._lowered[key].hints
        lowered = self._lowered[key]
        return lowered._replace(kernel=lowered.kernel.clone()) if self._may_share else lowered

    def _likely_shape(self, lowered: Lowered, threads: int) -> Dims:
        self._has_guessed = True
        return super()._likely_shape(lowered, threads)

    def kernel(
        self, choice: Choice, launch: Launch | None, block: Dims | None, shared_bytes: int | None
    ) -> Lowered:
        self._has_guessed = False
        lowered = super().kernel(choice, launch, block, shared_bytes)
        if self._has_guessed:
            HostCall(is_block_guessed=True).attach_to(lowered.kernel)
        return lowered

    def kernels(self, choice: Choice) -> list[Lowered]:
        function, options = choice.function, self.options(choice)
        self._lowered.clear()
        found: list[Variant] = []
        if isinstance(function, Node) and (met := self._met(function)):
            bound = partial(self._bound, function)
            found = variants(self.unit, function, met, options, bound)
        launches = self.selection.launches_of(choice)
        launches = [each for each in launches if each.is_reached] or ([] if found else launches)
        found += [Variant(each, HostCall(self.unit.locate(each.at)), False) for each in launches]
        most = MAX_THREADS
        if isinstance(function, Node) and len({each.launch.block for each in found}) > 1:
            most = min(self._bound(function) or most, most)
        found = [each for each in found if prod(each.launch.block or ()) <= most] or found
        self._may_share = False
        if len(found) > 1:
            found = self._distinct(choice, found)
            # A launch writes its values into its kernel, so two of one size need a copy each.
            sizes = {size for each in found if (size := self._sizes(choice, each))[0]}
            self._may_share = len(found) > max(len(sizes), 1)
        left_out = self._left_out.get(choice.name, 0) + len(found[MOST_LAUNCHES:])
        kernels = [self._launched(choice, each) for each in found[:MOST_LAUNCHES]]
        kernels = kernels or super().kernels(choice)
        if left_out:
            HostCall.of(kernels[0].kernel)._replace(left_out=left_out).attach_to(kernels[0].kernel)
        return kernels

    def _met(self, function: Node) -> list[Met]:
        met, template = self.selection.met, function.template
        if function in met or function in self.selection.launches or template not in met:
            return met.get(function, [])
        return list(of_instance(met[template], function))

    def _sizes(self, choice: Choice, variant: Variant) -> tuple[Dims | None, int | None]:
        options, launch = self.options(choice), variant.launch
        shared = launch.shared_bytes if options.shared_bytes is None else options.shared_bytes
        return options.block or launch.block, shared

    def _distinct(self, choice: Choice, found: list[Variant]) -> list[Variant]:
        """Each block gets its turn before any gets a second."""
        groups = list(grouped((self._sizes(choice, each), each) for each in found).items())
        for (block, shared), group in groups[:MOST_LAUNCHES]:
            if len(group) > 1:
                kernel = self.kernel(choice, None, block, shared).kernel
                needed = Dependence(kernel).addressing
                deciding = {
                    (p.null_of or p.label).data for p in kernel.params if p.result in needed
                }
                group[:] = distinct(group, deciding, self.options(choice))
        return in_turns([group for _, group in groups])

    def _launched(self, choice: Choice, variant: Variant) -> Lowered:
        launch, (block, shared) = variant.launch, self._sizes(choice, variant)
        if variant.is_block_assumed and block:
            message = f"assuming blocks of {shown(block)} threads for {{}}, as its launch allows"
            self.assume(choice, message, IF_THE_BLOCK_IS_WRONG)
        else:
            block = self.options(choice).block
        lowered = self.kernel(choice, launch, block, shared)
        variant.call._replace(is_block_guessed=self._has_guessed).attach_to(lowered.kernel)
        return lowered


def _is_asked_for(choice: Choice, selection: Selection) -> bool:
    options = selection.options
    named = (*map(KernelOptions, options.kernels), *options.per_kernel)
    return any("<" in (each.name or "") and each.covers(choice.name) for each in named)


def _varied(instances: list[Choice], most_ops: int) -> list[Choice]:
    """Within the limits, first those with a template argument that none before them has."""
    arguments = {each: arguments_in(each.name) for each in instances}
    unseen: set[tuple[int, str]] = set()
    sizes: dict[Node, int] = {}
    left, total = list(instances), 0
    for _ in instances[:MOST_INSTANCES]:
        unseen = unseen or {argument for each in left for argument in arguments[each]}
        best = max(left, key=lambda each: len(arguments[each] & unseen))
        if len(instances) > 1 and isinstance(best.function, Node):
            total += inlined_size(best.function, sizes)
        if total > most_ops and len(left) < len(instances):
            break
        left.remove(best)
        unseen -= arguments[best]
    return [each for each in instances if each not in left]

"""Imports the patched text again, and compares each kernel with its original."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import VyreError
from vyreir.dialect.navigation import location_of
from vyreir.dialect.ops import BindingOp
from vyreir.execution.check import Checker
from vyreir.execution.costs import count
from vyreir.execution.sites import Site
from vyreir.formats.launch import apply_launch
from vyreir.formats.mlir.importer.kernel import import_kernel
from vyreir.formats.mlir.parsing.launches import Function
from vyreir.formats.options import ReadOptions
from vyreir.formats.patching import Obstacle, quick_checker
from vyreir.hardware.requests import IDLE, Ints
from vyreir.hardware.targets import Target
from vyreir.layout.layouts import Layout
from vyreir.layout.traffic import placed

# A stage in a pipeline cannot spend half a minute on a matrix product. One trial is always run.
_ENOUGH_STEPS = 20_000


class Recount(NamedTuple):
    before: int
    after: int


class Kernel:
    def __init__(self, name: str, function: Function, options: ReadOptions, target: Target) -> None:
        self.name, self.function, self._options = name, function, options
        kernel, self.trail = import_kernel(name, function, options)
        apply_launch(ModuleOp([kernel]), options._replace(spare_args=True), function.op.where)
        self.facts = KernelFacts(kernel, target)

    @cached_property
    def checker(self) -> Checker | VyreError:
        return quick_checker(self.facts, _ENOUGH_STEPS)

    def loses(self, binding: BindingOp, layout: Layout) -> bool:
        """Whether the layout adds wavefronts as written, which can be told without an import."""
        sites = [each for each in _sites(self.facts, binding) if each.addresses != "unknown"]
        after = (
            count(s.target, s.access, placed(s.requests.indices, layout), s.requests.weights)
            for s in sites
        )
        return sum(each.wavefronts for each in after) > sum(s.counts.wavefronts for s in sites)

    def compare(
        self, patched: Function, layouts: Mapping[BindingOp, Layout], budget: int
    ) -> dict[BindingOp, Recount]:
        """Raises an Obstacle, or gives the wavefronts of each binding that has a layout."""
        old = self.facts
        new = Kernel(self.name, patched, self._options, old.target).facts
        if new.shared_bytes > max(old.shared_bytes, budget):
            raise Obstacle(f"'{self.name}' would pass its budget of {budget} bytes")
        twins = {each.label.data: each for each in new.kernel.bindings}
        if list(twins) != [each.label.data for each in old.kernel.bindings]:
            raise Obstacle(f"'{self.name}' would have other buffers")
        recounts = {}
        for binding, layout in layouts.items():
            olds, news = _sites(old, binding), _sites(new, twins[binding.label.data])
            found = set().union(*(_touched(site, None) for site in news))
            for site in olds:
                # Two traces need not take the same samples, and a run shows more than they do.
                is_told_by_run = site.sampled and isinstance(self.checker, Checker)
                if not is_told_by_run and not _touched(site, layout) <= found:
                    raise Obstacle("this access would be misplaced", location_of(site.op))
            recounts[binding] = Recount(_wavefronts(old, olds), _wavefronts(new, news))
        if isinstance(self.checker, Checker):
            try:
                self.checker.check("the patch", new.kernel)
            except VyreError as error:
                raise Obstacle(error.diagnostics[0].message) from None
        return recounts


def _sites(facts: KernelFacts, binding: BindingOp) -> list[Site]:
    return [site for access, site in facts.trace.sites.items() if access.binding is binding]


def _wavefronts(facts: KernelFacts, sites: list[Site]) -> int:
    known = (site for site in sites if site.addresses != "unknown")
    return sum(facts.compiled[site.access].counts.wavefronts for site in known)


def _touched(site: Site, layout: Layout | None) -> set[bytes]:
    """Scalar by scalar, since the importer may cut a vector up in another way afterwards."""
    if site.addresses != "known":
        return set()
    scalars = (_moved(site.requests.indices, layout, n) for n in range(site.access.span))
    return {row.tobytes() for rows in scalars for row in rows}


def _moved(indices: Ints, layout: Layout | None, scalar: int) -> Ints:
    places = layout.apply(indices + scalar) if layout else indices + scalar
    return np.where(indices == IDLE, IDLE, places).astype(np.int64)

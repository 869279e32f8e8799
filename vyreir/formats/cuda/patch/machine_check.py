"""Compiles a file before and after a patch, and judges the patch by its machine code."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Source, plural
from vyreir.dialect.keywords import Space
from vyreir.dialect.navigation import location_of
from vyreir.dialect.ops import ParamOp
from vyreir.execution.costs import Counts
from vyreir.formats.cuda.importer.cursors import call
from vyreir.formats.cuda.machine.compiler import CompileError, Compiler
from vyreir.formats.cuda.machine.executions import Executed, Profile
from vyreir.formats.cuda.machine.listing import MachineCode
from vyreir.formats.cuda.patch.changes import Change
from vyreir.formats.cuda.patch.configurations import Configuration, Reader
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.patching import Obstacle
from vyreir.hardware.targets import get_target

# Where other instances gain, one that cannot may grow by this share, as scheduling alone makes it.
_NOISE = 0.05


class Withheld(Obstacle):
    """The change is safe, and does not pay."""


class Measure(NamedTuple):
    """Of one kernel under one launch."""

    code: MachineCode
    executed: Executed
    modelled: Counts
    """Of shared memory."""
    resident: int
    """Workgroups on an SM."""

    @classmethod
    def of(cls, code: MachineCode, facts: KernelFacts, profile: Profile, dynamic: int) -> Measure:
        # Even under --as-written, it is compiled code that is judged.
        target = get_target(facts.target.name)
        facts = facts if facts.target.habits else KernelFacts(facts.kernel, target)
        sites = (s for a, s in facts.compiled.items() if a.binding.memory_space == Space.SHARED)
        modelled = sum((each.counts for each in sites), Counts())
        shared = code.shared_bytes + dynamic
        resident = target.resident_workgroups(facts.kernel.threads, shared, code.registers)
        return cls(code, profile.executed(code, facts), modelled, resident)


class Comparison(NamedTuple):
    before: Measure
    after: Measure

    @property
    def added(self) -> int:
        return self.after.executed.instructions - self.before.executed.instructions

    @property
    def saved(self) -> int:
        """Wavefronts. A load that ptxas splits, and the model does not, takes at least one more."""
        old, new = (each.executed.shared_instructions - each.modelled.requests for each in self)
        modelled = self.before.modelled.wavefronts - self.after.modelled.wavefronts
        return modelled - max(new - max(old, 0), 0)

    def harm(self, others_gain: bool = False) -> str | None:
        old, new = self.before.code, self.after.code
        if new.spilled_bytes > old.spilled_bytes:
            return f"spill registers, {old.spilled_bytes} to {new.spilled_bytes} bytes"
        if new.local_bytes > old.local_bytes:
            return f"spill to local memory, {old.local_bytes} to {new.local_bytes} bytes a thread"
        if self.after.resident < self.before.resident:
            sizes = f"{self.before.resident} to {plural(self.after.resident, 'block')}"
            return f"lose occupancy, {sizes} an SM"
        if self.saved < 0:
            return f"take {plural(-self.saved, 'more wavefront')}"
        if self.added > (self.saved or others_gain * _NOISE * self.before.executed.instructions):
            saved = plural(self.saved, "wavefront")
            return f"add about {plural(self.added, 'executed instruction')} to save {saved}"
        return None

    def __str__(self) -> str:
        old, new = self.before.code, self.after.code
        return (
            f"{old.registers} to {new.registers} registers, "
            f"{old.shared_instructions} to {new.shared_instructions} shared instructions"
        )


class MachineCheck:
    """Of the user's own build: another may need other flags, or be for another GPU."""

    def __init__(self, compiler: Compiler, family: Family) -> None:
        self._compiler, self._reader = compiler, family.reader
        self._configs = [each for each in family.configurations if each.build is family.built[0]]
        self._unit = family.views[0].unit
        self._kernels = list(dict.fromkeys(map(_address, self._configs)))
        self._compiled, self._profile = cache(self._compile), cache(Profile)

    def _compile(self, reader: Reader) -> dict[str, MachineCode]:
        overlay, unit = {}, self._unit
        if reader.options.overlay.keys() - {os.path.realpath(reader.source.name)}:
            # A header that is left where it is would include the originals beside it.
            paths = (os.path.realpath(unit.path(file)) for file in unit.files[1:])
            overlay = {path: Source.read(path) for path in paths} | dict(reader.options.overlay)
        options = reader.options._replace(overlay=overlay)
        found = self._compiler.machine_code(reader.source, options, self._kernels)
        return dict(zip(self._kernels, found, strict=True))

    def require(
        self,
        changes: Sequence[Change],
        patched: Reader,
        after: Mapping[Configuration, KernelFacts],
        is_doubted: bool,
    ) -> dict[Configuration, Comparison]:
        """
        Raises Withheld, which blames the last change, or a VyreError if the original fails. A patch
        that `is_doubted` would not be offered without a compiler either.
        """
        changed = {tile.config for change in changes for tile in change.layouts}
        originals, found = self._compiled(self._reader), {}

        def withheld(reason: str, advice: str = "") -> Withheld:
            where = location_of(next(iter(changes[-1].layouts)).memory.binding)
            drop = "" if is_doubted else "drop --nvcc to see the patch that was withheld"
            advice = ", or ".join(filter(None, [advice, drop]))
            return Withheld(f"with {changes[-1].summary}, {reason}", where, advice or None)

        try:
            codes = self._compiled(patched)
        except CompileError as error:
            raise withheld(error.diagnostics[0].message) from None
        for config in (each for each in self._configs if each in changed):
            profile, key = self._profile(config.facts), _address(config)
            old, new = (
                Measure.of(code[key], facts, profile, _dynamic_bytes(config, facts))
                for code, facts in ((originals, config.facts), (codes, after[config]))
            )
            found[config] = Comparison(old, new)
        any_gains = any(each.saved > 0 for each in found.values())
        for config, comparison in found.items():
            if harm := comparison.harm(any_gains):
                causes = (site.cause for site in config.facts.trace.sites.values())
                names = dict.fromkeys(op.label.data for op in causes if isinstance(op, ParamOp))
                flags = " ".join(f"--arg {name}=N" for name in names)
                raise withheld(
                    f"{config} would {harm} ({self._reader.target.name}: {comparison})",
                    f"add {flags} to count every trip" if flags and "executed" in harm else "",
                )
        return found


def _address(config: Configuration) -> str:
    """In C++. An overload has a number in our name for it, and is chosen by its type."""
    address = "&" + re.sub(r"\.\d+$", "", config.name)
    namesakes = (each for each in config.unit.functions if each.name == config.kernel.name)
    if len({each.position for each in namesakes}) < 2:
        return address
    return f"static_cast<__typeof__({call('getTypeSpelling', config.kernel.raw_type)})*>({address})"


def _dynamic_bytes(config: Configuration, facts: KernelFacts) -> int:
    """A patch that lengthens the dynamic memory edits the launch to match."""
    buffers, dynamic = config.lowered.buffers, config.lowered.dynamic
    own = (each for each in facts.kernel.bindings if buffers.get(each.label.data) is dynamic)
    asked = config.launch.shared_bytes if config.launch else None
    return max([asked or 0, *(each.buffer.bytes or 0 for each in own if dynamic)])

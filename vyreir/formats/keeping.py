"""`--keep-format`: passes whose result is a file of the format that was read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeGuard

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from vyreir import formats
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Diagnostic, Location, Reporter, Source, VyreError
from vyreir.diagnostics.source import SPLIT_LINE
from vyreir.dialect.navigation import kernels, location_of, only_kernel
from vyreir.execution.check import Checker
from vyreir.formats.options import NoKernelError, ReadOptions
from vyreir.formats.patching import Edit, Request, apply_edits, quick_checker
from vyreir.hardware.targets import Target, get_target
from vyreir.syntax.printer import print_kernel
from vyreir.transforms.bank_pad.rewrite import BankPad
from vyreir.transforms.base import KernelPass, target_of
from vyreir.transforms.pipeline import Pipeline


class _Outcome(NamedTuple):
    is_changed: bool
    where: Location | None
    """Of the first kernel that changed."""
    remarks: list[Diagnostic]


@dataclass
class Keeper:
    format: str
    """Any that is read but our own."""
    options: ReadOptions
    report: Reporter
    remarks: bool = False
    check: bool = False
    as_written: bool = False
    _said: set[Diagnostic] = field(default_factory=set)

    @property
    def _target(self) -> Target:
        return get_target(self.options.target)

    def run(self, source: Source, each: ModulePass | None) -> Source:
        """With no pass the file is only read. One with no kernel goes through as it is."""
        try:
            if each is None:
                self._read(source)
                return source
            if self.format == "descriptor":
                data = self._written_anew(source, each)
            elif _is_bank_pad(each):
                data = self._patched(source, each)
            else:
                return self._unchanged(source, each)
        except NoKernelError as error:
            if self.options.kernel is not None or self.format == "descriptor":
                raise
            self._say_once(error.diagnostics[0]._replace(severity="warning"))
            return source
        return Source(source.name, data, source.first_line)

    def _say_once(self, diagnostic: Diagnostic) -> None:
        """Each pass reads the file anew."""
        if diagnostic not in self._said:
            self._said.add(diagnostic)
            self.report(diagnostic)

    def _read(self, source: Source) -> ModuleOp:
        return formats.read(source, self.format, self.options, self._say_once)

    def _read_again(self, source: Source) -> ModuleOp:
        return formats.read(source, self.format, self.options, lambda said: None)

    def _patched(self, source: Source, each: BankPad) -> bytes:
        target = target_of(each, self._target, self.as_written)
        if each.banks is not None:
            target = target.with_banks(max(each.banks, 1))
        request = Request(each, target, self._say_once, self.remarks)
        data = formats.patcher(self.format)(source, self.options, request)
        if self.check and data != source.data:
            before, after = map(self._read_again, (source, Source(source.name, data)))
            for old, new in zip(kernels(before), kernels(after), strict=True):
                if print_kernel(old) != print_kernel(new):
                    Checker(old, target, self.report if self.remarks else None).check(
                        each.name, new
                    )
        return data

    def _run(self, module: ModuleOp, each: ModulePass) -> _Outcome:
        before = {print_kernel(kernel): location_of(kernel) for kernel in kernels(module)}
        remarks: list[Diagnostic] = []
        Pipeline(
            module, self._target, remarks.append, self.remarks, self.check, self.as_written
        ).run(each)
        after = set(map(print_kernel, kernels(module)))
        places = (at for text, at in before.items() if text not in after)
        return _Outcome(after != set(before), next(places, None), remarks)

    def _unchanged(self, source: Source, each: ModulePass) -> Source:
        is_changed, where, remarks = self._run(self._read(source), each)
        if is_changed:
            advice = (
                "only 'bank-pad' edits source text; run others to get .vyre text, and translate it"
            )
            raise _cannot_put_back(each, where, advice)
        for remark in remarks:
            self.report(remark)
        return source

    def _written_anew(self, source: Source, each: ModulePass) -> bytes:
        module, data = self._read(source), source.data
        original = module.clone()
        is_changed, where, remarks = self._run(module, each)
        if is_changed:
            if isinstance(each, KernelPass) and each.only_adds:
                advice = f"a descriptor is written without {each.only_adds}; write .vyre text"
                raise _cannot_put_back(each, where, advice)
            try:
                text = formats.write(module, self.format, self._target, self.report)
            except VyreError as error:
                refusal = _cannot_put_back(each, where)
                raise VyreError(*refusal.diagnostics, *error.diagnostics) from None
            checker = quick_checker(KernelFacts(only_kernel(original), self._target))
            if isinstance(checker, Checker):
                checker.check(each.name, only_kernel(self._read_again(Source(source.name, text))))
            data = source.encode_alike(text)
        for remark in remarks:
            self.report(remark)
        return data


def _is_bank_pad(each: ModulePass) -> TypeGuard[BankPad]:
    """A patcher stands in for `BankPad.run`, so a subclass counts unless it overrides that."""
    return isinstance(each, BankPad) and type(each).run is BankPad.run


def with_parts(source: Source, parts: Sequence[Source | None]) -> bytes:
    """The file with new text between its `// -----` lines. None stands for no text."""
    edits, start = [], 0
    markers = [*SPLIT_LINE.findall(source.text), ""]
    for old, new, marker in zip(source.split(SPLIT_LINE), parts, markers, strict=True):
        if new is None or new.text != old.text:
            text = new.data if new else b""
            if start:  # after a marker, whose line has to end
                text = b"\n" + text.removeprefix(b"\n")
            edits.append(Edit(start, start + len(old.data), text or b"\n"))
        start += len(old.data) + len(marker)
    return apply_edits(source, edits)


def _cannot_put_back(
    each: ModulePass, where: Location | None, advice: str | None = None
) -> VyreError:
    message = (
        f"what '{each.name}' changes in this kernel cannot be put back into the input's format"
    )
    return VyreError.at(where, message, advice)

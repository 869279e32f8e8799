"""
For `--nvcc`: kernels that are refused, or not wholly understood, are compiled and read as PTX.

PTX has no launches and no names for parameters, so those still come from the source.

Addresses that depend on data are no reason to compile, since PTX leaves them as unknown. Kernels
that clang cannot see come from the PTX with no launch. If nvcc fails, the refusals stand. HIP files
are never compiled.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from xdsl.dialects.builtin import StringAttr
from xdsl.rewriter import InsertPoint, Rewriter

from vyreir.diagnostics import Diagnostic, Location, Source, VyreError
from vyreir.diagnostics.paths import shown_header
from vyreir.dialect.builder import Builder
from vyreir.dialect.collecting import grouped
from vyreir.dialect.kernel_names import qualified_name, unqualified_name
from vyreir.dialect.keywords import Space
from vyreir.dialect.navigation import location_of, walk
from vyreir.dialect.ops import Dims, KernelOp, OpaqueOp
from vyreir.dialect.types import type_of
from vyreir.execution.dependence import Dependence
from vyreir.formats import seems_to_hold_a_kernel
from vyreir.formats.cuda.importer.cursors import Node, Refusal, call
from vyreir.formats.cuda.importer.file import (
    IF_THE_BLOCK_IS_WRONG,
    ImportedFile,
    import_file,
    one_at_a_time,
    shown,
)
from vyreir.formats.cuda.importer.host.importer import EveryLaunch
from vyreir.formats.cuda.importer.instances import MOST_INSTANCES
from vyreir.formats.cuda.importer.kernel import Lowered, parameter_names
from vyreir.formats.cuda.importer.selection import Choice, Selection
from vyreir.formats.cuda.importer.unit import Unit
from vyreir.formats.cuda.machine.compiler import Compiler, listed_path
from vyreir.formats.cuda.machine.entries import Entries, Entry
from vyreir.formats.drafting.pointers import Leaf
from vyreir.formats.host import HostCall
from vyreir.formats.options import KernelOptions, NoKernelError, ReadOptions

_NO_LAUNCH = "reading nvcc's PTX, with no launch"
_GIVE_THE_BLOCK = "give the block with --block X,Y,Z"


def read_with_nvcc(source: Source, options: ReadOptions) -> tuple[list[KernelOp], list[Diagnostic]]:
    """A kernel that was only partly understood comes in both readings, for the audit to choose."""
    try:
        imported = import_file(source, options)
    except NoKernelError:
        raise
    except VyreError as error:
        return _without_clang(source, options, error.diagnostics)
    unit = imported.selection.unit
    if not unit.kernels and seems_to_hold_a_kernel(source, "cuda"):
        return _without_clang(source, options, imported.refusals)
    kernels, said = [each.kernel for each in imported.kernels], [*imported.notes]
    wanting, skipped = _wanting_ptx(imported), _skipped_names(imported.selection)
    if not wanting and "__global__" not in skipped:
        return kernels, said
    refusals = {each.kernel: each for each in imported.refusals}
    with one_at_a_time():
        try:
            importer = FromPtx(imported.selection, wanting)
        except VyreError as error:
            said += _as("warning" if wanting else "note", error)
            return kernels, [*said, *imported.refusals]
        for choice in importer.choices:
            refusal = refusals.pop(choice.name, None)
            found, faults = importer.read(choice)
            kernels += found
            why = refusal.message if refusal else f"not all of '{choice.name}' is understood"
            where = refusal.location if refusal else unit.locate(choice.at)
            if found:
                said.append(Diagnostic("note", f"{why}; reading nvcc's PTX of it", where))
            if refusal:
                said += [refusal._replace(notes=(*refusal.notes, *faults))] if faults else []
            elif faults:
                said.append(Diagnostic("note", why, where, notes=tuple(faults)))
        unseen = skipped - {each.name for each in unit.kernels}
        own = [e for e in importer.entries.by_symbol.values() if unqualified_name(e.name) in unseen]
        found, errors = _only_in_ptx(importer.entries, own, source, options)
        if found:
            message = f"nvcc compiles '{found[0].sym_name.data}', which an #if hides from clang"
            said.append(
                Diagnostic(
                    "warning", f"{message}; {_NO_LAUNCH}", location_of(found[0]), _GIVE_THE_BLOCK
                )
            )
        return [*kernels, *found], [*said, *errors, *importer.notes(), *refusals.values()]


def _skipped_names(selection: Selection) -> set[str]:
    """An `#if` may test a macro of the toolkit's, and so hide from clang what nvcc compiles."""
    gaps = (each for each in selection.unit.skipped if each.file == selection.unit.main_file)
    names = (selection.mentions.names_in(each) for each in gaps if not selection.options.kernels)
    return set[str]().union(*(each for each in names if "__global__" in each))


def _wanting_ptx(imported: ImportedFile) -> set[str]:
    """Where only data leaves an access without a figure, PTX can do no better."""
    hazy = (each.kernel for each in imported.kernels if is_partly_understood(each.kernel))
    return {*(str(e.kernel) for e in imported.refusals), *(e.sym_name.data for e in hazy)}


def is_partly_understood(kernel: KernelOp) -> bool:
    if not (opaque := [op for op in walk(kernel) if isinstance(op, OpaqueOp)]):
        return False
    dependence = Dependence(kernel)
    loads = (each.op for each in dependence.accesses if each.binding.memory_space != Space.PRIVATE)
    loaded = dependence.decided_by(value for op in loads for value in op.results)
    hazy = (value for op in opaque for value in op.results if value not in loaded)
    return any(op.bindings for op in opaque) or not dependence.addressing.isdisjoint(hazy)


def _as(severity: Literal["note", "warning"], error: VyreError) -> list[Diagnostic]:
    """The kernels stay refused, and a baseline may hold that."""
    return [each._replace(severity=severity) for each in error.diagnostics]


def _compile(
    source: Source, options: ReadOptions, probes: Sequence[str] = ()
) -> tuple[Entries, list[str]]:
    ptx = Compiler.find(options.target, disassembles=False).ptx(source, options, probes)
    known = {os.path.realpath(source.name): source.name}

    def named(listed: str) -> str:
        path = listed_path(source, listed)
        return known.get(path) or shown_header(path, source.name)

    return Entries(ptx.text, named), ptx.symbols


def _without_clang(
    source: Source, options: ReadOptions, errors: Sequence[Diagnostic]
) -> tuple[list[KernelOp], list[Diagnostic]]:
    """The file gave no kernel at all, so each is taken from the PTX, with no launch."""
    try:
        entries, _ = _compile(source, options)
    except VyreError as error:
        return [], [*_as("warning", error), *errors]
    wanted = [KernelOptions(each) for each in options.kernels] or [KernelOptions()]
    own = (e for e in entries.by_symbol.values() if any(each.covers(e.name) for each in wanted))
    kernels, said = _only_in_ptx(entries, own, source, options)
    if not kernels:
        return [], [*errors, *said]
    message = f"{errors[0].message if errors else 'clang finds no kernel'}; {_NO_LAUNCH}"
    return kernels, [Diagnostic("warning", message, Location(source.name), _GIVE_THE_BLOCK), *said]


def _only_in_ptx(
    entries: Entries, own: Iterable[Entry], source: Source, options: ReadOptions
) -> tuple[list[KernelOp], list[Diagnostic]]:
    """Kernels that clang does not know of, and the refusals among them."""
    kernels, refusals, at = [], list[Diagnostic](), Location(source.name)
    by_name = grouped((qualified_name(e.name), e) for e in own if not e.is_in_library)
    for name, group in by_name.items():
        found, faults = _unlaunched(entries, group, options, None)
        kernels += found
        refusals += (each._replace(severity="error", location=at, kernel=name) for each in faults)
    return kernels, refusals


def _unlaunched(
    entries: Entries, group: Sequence[Entry], options: ReadOptions, at: Location | None
) -> tuple[list[KernelOp], list[Diagnostic]]:
    """Instances that clang does not know of."""
    kernels, faults = [], []
    for entry in group[:MOST_INSTANCES]:
        try:
            kernel = entries.kernel(entry, options.for_kernel(entry.name), at)
        except VyreError as error:
            faults.append(_fault(error))
            continue
        kernel.sym_name = StringAttr(entry.name)
        kernels.append(kernel)
    if kernels and group[MOST_INSTANCES:]:
        HostCall(left_out=len(group) - MOST_INSTANCES).attach_to(kernels[0])
    return kernels, faults


def _fault(error: VyreError) -> Diagnostic:
    return Diagnostic("note", f"in nvcc's PTX, {error.diagnostics[0].message}")


class FromPtx(EveryLaunch):
    """It settles launches as for any kernel, and takes the body from the PTX."""

    def __init__(self, selection: Selection, names: set[str]) -> None:
        """Compiles the file, or raises a VyreError."""
        super().__init__(selection, every := selection.choices())
        self.choices = [each for each in self.choices if each.name in names]
        self.entries, _ = _compile(selection.source, self.compiling(selection.options))
        self._own = {e.name: self._entry_of(e) for e in every if isinstance(e.function, Node)}
        missing = [e for e in self.choices if not (self._own.get(e.name) or self._others(e))]
        # The command line or a guess may name an instance that the file does not make.
        if missing := [each for each in missing if isinstance(each.function, Node)]:
            with suppress(VyreError):
                probes = [f"&{each.name}" for each in missing]
                options = self.compiling(selection.options)
                self.entries, symbols = _compile(selection.source, options, probes)
                self._own = {name: self._again(entry) for name, entry in self._own.items()}
                for each, symbol in zip(missing, symbols, strict=True):
                    self._own[each.name] = self.entries.by_symbol.get(symbol)
        self._read: set[Entry] = set()

    def compiling(self, options: ReadOptions) -> ReadOptions:
        """A header that is left where it is would include the originals beside it."""
        if not options.overlay.keys() - {os.path.realpath(self.selection.source.name)}:
            return options._replace(overlay={})
        paths = (os.path.realpath(self.unit.path(file)) for file in self.unit.files[1:])
        return options._replace(overlay={e: Source.read(e) for e in paths} | dict(options.overlay))

    def entry(self, choice: Choice) -> Entry | None:
        return self._own.get(choice.name)

    def _entry_of(self, choice: Choice) -> Entry | None:
        assert isinstance(choice.function, Node)
        named, function = self.entries.named(choice.name), choice.function
        # clang cannot mangle what it could not declare.
        symbol = (
            ""
            if function.ask("isInvalidDeclaration")
            else call("Cursor_getMangling", function.cursor)
        )
        is_alone = len(named) == 1 and not function.template and named[0].name == choice.name
        return self.entries.exactly(symbol) or (named[0] if is_alone else None)

    def _again(self, entry: Entry | None) -> Entry | None:
        """The symbols of an anonymous namespace differ from one compilation to the next."""
        return entry and self.entries.exactly(entry.symbol)

    def _others(self, choice: Choice) -> list[Entry]:
        """The file's real instances, for a choice that matches none of them."""
        if isinstance(choice.function, Node) and not (
            choice.is_guess or self.selection.makes(choice)
        ):
            return []
        return [e for e in self.entries.named(choice.name) if e not in self._own.values()]

    def read(self, choice: Choice) -> tuple[list[KernelOp], list[Diagnostic]]:
        """Its kernels, and a note for each that cannot be had."""
        others = [] if self._own.get(choice.name) else self._others(choice)
        if self._own.get(choice.name):
            try:
                return [each.kernel for each in self.kernels(choice)], []
            except VyreError as error:
                return [], [_fault(error)]
            except Refusal as refusal:
                return [], [Diagnostic("note", refusal.message)]
        if not others:
            return [], [Diagnostic("note", "nvcc's PTX of this file does not have it")]
        fresh, at = [e for e in others if e not in self._read], self.unit.locate(choice.at)
        self._read.update(fresh)
        kernels, faults = _unlaunched(self.entries, fresh, self.selection.options, at)
        for kernel in kernels if self.options(choice).block is None else ():
            message = f"assuming blocks of {shown(kernel.workgroup_size)} threads for {{}}"
            own = choice._replace(name=kernel.sym_name.data)
            self.assume(own, message, IF_THE_BLOCK_IS_WRONG)
        return kernels, faults

    def _lower(self, function: Node, name: str, shared_bytes: int | None, block: Dims) -> Lowered:
        entry, at = self._own[name], self.unit.locate(function.position)
        assert entry is not None
        kernel = self.entries.kernel(entry, ReadOptions(block=block, shared_bytes=shared_bytes), at)
        kernel.sym_name = StringAttr(name)
        _name_parameters(kernel, dict(_fields(self.unit, function)))
        return Lowered(kernel, {}, [function])


def _fields(unit: Unit, function: Node) -> Iterator[tuple[str, tuple[str, Leaf]]]:
    """Each scalar and pointer that it is passed, by the PTX reader's name for it."""
    declared = zip(parameter_names(function), function.parameters, strict=True)
    for position, (name, parameter) in enumerate(declared):
        with suppress(Refusal):
            is_known = not parameter.ask("isInvalidDeclaration")
            for leaf in unit.types.of(parameter).decayed.leaves if is_known else ():
                place = f"{position}+{leaf.offset}" if leaf.offset else str(position)
                yield place, (name + leaf.path, leaf)


def _name_parameters(kernel: KernelOp, fields: dict[str, tuple[str, Leaf]]) -> None:
    """They get their types too, so that `--arg` and the launch mean what they do in the source."""
    taken = {each.label.data for each in kernel.bindings}
    for binding in kernel.bindings:
        name, _ = fields.get(binding.label.data.removeprefix("param_"), (None, None))
        if name and name not in taken:
            for test in (each for each in kernel.params if each.null_of == binding.label):
                test.null_of = StringAttr(name)
            binding.label = StringAttr(name)
    read = {each.label.data: each for each in kernel.params}
    for label, distance in read.items():
        if "-" in label:
            names = (fields[each][0] if each in fields else each for each in label.split("-"))
            distance.label = StringAttr("-".join(names))
    for place, (name, leaf) in fields.items():
        old = read.get(place)
        if leaf.scalar is None or (old and type_of(old.result).bytes != leaf.bytes):
            if old and leaf.scalar is None:
                old.label = StringAttr(name)
            continue
        point = InsertPoint.before(old) if old else InsertPoint.at_start(kernel.block)
        builder = Builder(partial(Rewriter.insert_op, insertion_point=point), kernel.location)
        new = builder.param(name, leaf.scalar)
        if old:
            type = type_of(old.result)
            convert = builder.bitcast if type.bits == leaf.scalar.bits else builder.cast
            Rewriter.replace_op(old, [], [convert(new, type)])

"""Kernels that one edit can change together, in every configuration that their files name."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property

from vyreir.diagnostics import Location, Source
from vyreir.dialect.kernel_names import unqualified_name
from vyreir.formats.cuda.importer.cursors import Extent, Node
from vyreir.formats.cuda.importer.deciding import basis_with_locals
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.patch.code import Code
from vyreir.formats.cuda.patch.configurations import Configuration, Reader, configurations
from vyreir.formats.cuda.patch.view import View
from vyreir.formats.patching import Obstacle

_TYPE_PARAMETERS = ("TemplateTypeParameter", "TemplateTemplateParameter")


class Family:
    def __init__(
        self,
        readers: Sequence[Reader],
        editable: Mapping[str, Source],
        kernels: set[str],
        shared: set[str],
        audited: Container[str],
    ) -> None:
        """
        `readers` are the file that was audited, and all others that include an `editable` one.
        `shared` names the arrays, functions and macros whose text the `kernels` have in common.
        `audited` are the instances that the user asked about.
        """
        self.reader, self.editable = readers[0], editable
        others = (each.selection(each.defines).mentions for each in readers[1:])
        self.kernels = kernels.union(*(users_of(shared, each) for each in others))
        self.views = [View(each, self.kernels, shared) for each in readers]
        self.code = Code(editable, [view.mentions for view in self.views])
        self.built = [build for view in self.views for build in view.built]
        self.declarations = [node for view in self.views for node in view.declarations]
        opened = [(view, name) for view in self.views for name in view.open_names]
        self.open_names = {name for _, name in opened}
        self.open_sizes = self.open_names - {n for v, n in opened if not v.builds.is_number(n)}
        self.refused: dict[str, Obstacle] = {}
        """Kernels that have a configuration that cannot be imported."""
        found: list[Configuration] = []
        for build in self.built:
            for choice in build.choices:
                is_audited = build is self.built[0] and choice.name in audited
                try:
                    found += configurations(build, choice, is_audited)
                except Obstacle as obstacle:
                    self.refused.setdefault(unqualified_name(choice.name), obstacle)
        self.configurations = [each for each in found if each.kernel.name not in self.refused]
        for view in self.views:
            view.imported = self.configurations
        self.is_anything_open = cache(self._is_anything_open)

    def view_of(self, config: Configuration) -> View:
        return next(each for each in self.views if each.reader is config.build.reader)

    def unseen(self, names: Iterable[str], on_host: bool = False) -> Iterator[Location]:
        """The mentions that no configuration accounts for, in any of the files."""
        names = set(names)
        return (at for view in self.views for at in view.unseen(names, on_host=on_host))

    def is_mentioned(self, name: str) -> bool:
        return any(view.mentions.of(name) for view in self.views)

    # What another build or another file may change

    @property
    def is_header(self) -> bool:
        """Whether there is only a header, with no file that is known to include it."""
        return all(view.reader.is_header for view in self.views)

    def _has_unknown_instances(self, config: Configuration) -> bool:
        is_made = config.build.selection.makes(config.choice)
        is_in_a_header = config.build.reader.is_header
        is_in_a_header |= config.kernel.position.file != config.unit.main_file
        return is_in_a_header or not is_made or self.lost_mention is not None

    @cached_property
    def lost_mention(self) -> Location | None:
        """Of a kernel or a wrapper, in host code that clang dropped or never instantiated."""
        return next((at for view in self.views for at in view.unseen(view.builds.launching)), None)

    def open_in(
        self,
        config: Configuration,
        owner: Node | None,
        extents: Iterable[Extent] = (),
        names: Iterable[str] = (),
        types_only: bool = False,
    ) -> set[str]:
        """
        Which of the names behind some text of the function `owner` can be changed by another
        build, or by an instance that was not seen.
        """
        kinds = {name: name not in self.open_sizes for name in self.open_names}
        for parameter in _parameters(config):
            is_type = parameter.kind in _TYPE_PARAMETERS
            if self._has_unknown_instances(config) or is_type in kinds.values():
                kinds[parameter.name] = is_type
        found = {name for name, is_type in kinds.items() if is_type or not types_only}
        mentions = config.build.selection.mentions
        return found and found & basis_with_locals(mentions, owner, extents, names).names

    def _is_anything_open(self, config: Configuration) -> bool:
        extents = (each.extent for each in config.functions.all)
        return bool(self.open_names or self.open_in(config, None, extents))


def users_of(shared: set[str], mentions: Mentions) -> set[str]:
    """The kernels that rest on any of these names."""
    kernels = mentions.unit.kernels if shared else ()
    return {each.name for each in kernels if mentions.basis([each.extent]).names & shared}


def _parameters(config: Configuration) -> Iterator[Node]:
    """Of the templates that its functions are instances of."""
    for function in config.functions.all:
        for node in (function, function.parent):
            children = node.template.children if node and node.template else []
            yield from (each for each in children if each.kind.endswith("Parameter"))

"""Which kernels a file has, and which instances of its templates."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from vyreir.diagnostics import Location, Source, VyreError
from vyreir.dialect.collecting import claim, grouped
from vyreir.formats.cuda.importer.cursors import Node, Position, Refusal, call
from vyreir.formats.cuda.importer.guessed_instances import guessed_instances
from vyreir.formats.cuda.importer.instances import (
    instance_name,
    instances_in,
    launching_names,
    template_parameters,
)
from vyreir.formats.cuda.importer.launches import Launch, find_launches
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.parsing import device_macros
from vyreir.formats.cuda.importer.soundness import Soundness
from vyreir.formats.cuda.importer.unit import Unit
from vyreir.formats.launch import wanted_among
from vyreir.formats.options import ReadOptions

if TYPE_CHECKING:
    from vyreir.formats.cuda.importer.host.expressions import Met

_PROBE = "__vyre_probe_"
_SPACED = re.compile(r"(?<!operator)<< <([^;]{1,400}?)(>> ?>)(?=[\s\\]*+\()")
_ARGUMENTS = re.compile(r"<[\w\s:,<>()*&+\-/.'|!~]*>")
_INSTANCE = re.compile(r"\b(\w++)(?=\s*+(<[^;{}<>]{1,200}>)\s*(?:<<<|[(,;)}]))")


class Choice(NamedTuple):
    """A kernel to import, or why one cannot be."""

    name: str
    at: Position
    function: Node | Refusal
    is_guess: bool = False


class Selection:
    def __init__(self, source: Source, options: ReadOptions, is_host: bool = False) -> None:
        if options.every_launch and "<< <" in source.text:
            source = Source(source.name, _SPACED.sub(_closed_up, source.text), source.first_line)
        self.source, self.options, self._is_host = source, options, is_host
        self.host: Selection | None = None
        """The file as nvcc reads it for the host, where that may launch otherwise."""
        self.is_thinned = False
        """Some instances are not in `met` only because there are too many."""
        self._wanted = [_split(each, source) for each in options.kernels]
        self._parse([])
        self._own = {_signature(each) for each in self._instances if each.is_kernel}
        """The instances that the file itself makes."""
        asked = [name + arguments for name, arguments in self._wanted if arguments]
        if not is_host and self._host_may_differ():
            host = self.host = Selection(source, options, is_host=True)
            more = [each for each in host._instances if each.is_kernel]
            more += [] if options.every_launch else [e for e in host.launches if e.template]
            asked += (instance_name(e) for e in more if _signature(e) not in self._own)
            self._own |= host._own
        self._instantiate(() if is_host else asked)

    def _host_may_differ(self) -> bool:
        """Whether the file launches, and names `__CUDA_ARCH__` in code that the host has."""
        places = [at for name in device_macros(self.options) for at in self.mentions.of(name)]
        if not places or not any(b"<<<" in each.code for each in self.mentions.files.values()):
            return False
        if self.options.every_launch:
            names = launching_names(self.mentions)
            declared = self.unit.declarations
            hosts = [each.extent for each in declared if each.name in names and not each.is_kernel]
            if self.mentions.basis(hosts).names.isdisjoint(device_macros(self.options)):
                return False
        device = [
            each.extent
            for each in self.unit.functions
            if each.is_kernel or (each.has_attribute("device") and not _may_run_on_host(each))
        ]
        # A macro that is defined there outlives the function.
        macros = [(f, each.start) for made in self.mentions.macros.values() for f, each in made]
        closed = [each for each in device if not any(each.holds(*at) for at in macros)]
        return not all(any(each.holds(*at) for each in closed) for at in places)

    def _parse(self, instances: Sequence[str]) -> None:
        """Naming an instance after the user's text makes clang instantiate it."""
        self._probe_names = {name: f"{_PROBE}{i}" for i, name in enumerate(instances)}
        lines = (f"auto {probe} = &{name};\n" for name, probe in self._probe_names.items())
        self.unit = Unit(self.source, self.options, "".join(lines), self._is_host)
        self.soundness, self.mentions = Soundness(self.unit), Mentions(self.unit)
        self._probes = {e.name: e for e in self.unit.declarations if e.name.startswith(_PROBE)}
        self._instances = instances_in(self.mentions)
        self.wrappers = [each for each in self._instances if not each.is_kernel]
        for stale in ("_found", "_launched", "_made"):
            vars(self).pop(stale, None)

    @property
    def launches(self) -> dict[Node, list[Launch]]:
        """What is sure of each. For the audit, only those that `met` lacks."""
        return self._found[0]

    @property
    def met(self) -> dict[Node, list[Met]]:
        """For the audit, the launches that a run of the host's code meets."""
        return self._found[1]

    @cached_property
    def _found(self) -> tuple[dict[Node, list[Launch]], dict[Node, list[Met]]]:
        if self.host:
            found, self.is_thinned = self._launches_of(self.host), self.host.is_thinned
            return found
        if not self.options.every_launch:
            return find_launches(self.mentions, self.soundness, self.wrappers), {}
        from vyreir.formats.cuda.importer.host.walk import every_launch

        met, is_whole, self.is_thinned = every_launch(self.mentions, self.soundness, self.wrappers)

        def is_met(kernel: Node, at: Position) -> bool:
            return any(is_whole or each.at[:2] == at[:2] for each in met.get(kernel, ()))

        wrappers = () if self.is_thinned else self.wrappers
        return find_launches(self.mentions, self.soundness, wrappers, is_met), met

    @cached_property
    def _launched(self) -> dict[Node | None, list[Node]]:
        return grouped((each.template, each) for each in self.met | self.launches)

    def _launches_of(
        self, host: Selection
    ) -> tuple[dict[Node, list[Launch]], dict[Node, list[Met]]]:
        """In terms of this parse."""
        own = (*self._all(), *self.unit.tree.instances)
        kernels = {_signature(e): e for e in own if e.is_kernel}
        same = {each: kernels.get(_signature(each)) for each in (*host.met, *host.launches)}
        files = {self.unit.path(file): file for file in self.unit.files}

        def here(at: Position) -> Position:
            return at._replace(file=files.get(host.unit.path(at.file), at.file))

        return {
            kernel: [each._replace(at=here(each.at), naming=here(each.naming)) for each in launches]
            for theirs, launches in host.launches.items()
            if (kernel := same[theirs])
        }, {
            kernel: [each._replace(at=here(each.at)) for each in launches]
            for theirs, launches in host.met.items()
            if (kernel := same[theirs])
        }

    def _instantiate(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self._probe_names]:
            self._parse(list(dict.fromkeys([*self._probe_names, *missing])))

    def choices(self) -> list[Choice]:
        """For a template, the instances that are launched, or failing those any other."""
        more = (name for each in self._declared() for name in self._to_instantiate(*each))
        self._instantiate(more)
        found = [choice for each in self._declared() for choice in self._choices_for(*each)]
        return _named_apart(found if self._wanted else [*found, *self._unparsed()])

    def every_instance(self, names: Container[str], more: Sequence[str]) -> list[Choice]:
        """Of the kernels with these names: each that the file makes, and those of `more`."""
        self._instantiate(more)
        found = []
        for kernel in (each for each in self._all() if each.name in names):
            made = self._made.get(kernel, ())
            own = [each for each in self._resolved(more) if each.template is kernel]
            own += [kernel] if kernel.kind != "FunctionTemplate" else []
            for function in (*own, *self._launched.get(kernel, ()), *made):
                name = instance_name(function) or kernel.qualified_name
                found.append(Choice(name, kernel.position, function))
        return _named_apart(found)

    def launches_of(self, choice: Choice) -> list[Launch]:
        return self.launches.get(choice.function, []) if isinstance(choice.function, Node) else []

    def makes(self, choice: Choice) -> bool:
        """Whether the file itself has this instance, and not only the command line or a guess."""
        function = choice.function
        template = function.template if isinstance(function, Node) else None
        if template is None or function in (*self._launched.get(template, ()), *self.unit.kernels):
            return True
        return function in self._made.get(template, ())

    @cached_property
    def _made(self) -> dict[Node | None, list[Node]]:
        """By their template."""
        kernels = (each for each in self._instances if each.is_kernel)
        return grouped((each.template, each) for each in kernels if _signature(each) in self._own)

    def _all(self) -> list[Node]:
        return [k for k in self.unit.kernels if k.body or self.soundness.error_in(k.extent)]

    def _declared(self) -> list[tuple[Node, str]]:
        """Those that are wanted, each with the template arguments that the user gives."""
        kernels, found = self._all(), []
        known = dict.fromkeys(each.qualified_name for each in kernels)
        for name, arguments in self._wanted:
            chosen = [each for each in kernels if name == each.qualified_name]
            chosen = chosen or [each for each in kernels if name == each.name]
            found += [(each, arguments) for each in (chosen[:1] if arguments else chosen)]
            known |= {name: None} if chosen else {}
        names = [name for name, _ in self._wanted]
        wanted_among(known, self.options._replace(kernel=names), Location(self.source.name))
        if names:
            return found
        asked = (_split(each.name or "", self.source) for each in self.options.per_kernel)
        more = [
            (k, own)
            for name, own in asked
            for k in kernels
            if own and name in (k.name, k.qualified_name)
        ]
        left = set(self.left_to_others())
        return [*((each, "") for each in kernels if each not in left), *more]

    def left_to_others(self) -> list[Node]:
        """A header's kernels that this file does not launch, where other files are audited too."""
        if self._wanted or not (self.options.every_launch and self.options.spare_args):
            return []
        others = (e for e in self._all() if e.position.file != self.unit.main_file)
        return [each for each in others if not self._is_used(each)]

    def switched_off(self) -> list[str]:
        """Why the file's own text has kernels that this build does not."""
        file, mentions = self.unit.main_file, self.mentions
        places = (at for own, at in mentions.of("__global__") if own == file)
        causes = (mentions.why_left_out(file, at, "a kernel") for at in places)
        return list(dict.fromkeys(filter(None, causes)))

    def _is_used(self, kernel: Node) -> bool:
        if kernel.kind == "FunctionTemplate":
            return kernel in self._made or kernel in self._launched
        return kernel in self.met or kernel in self.launches

    def _to_instantiate(self, kernel: Node, arguments: str) -> list[str]:
        if arguments:
            return [kernel.qualified_name + arguments]
        if kernel.kind != "FunctionTemplate" or self._is_used(kernel):
            return []
        return [*self._spelled(kernel), *self._guessed(kernel)]

    def _spelled(self, template: Node) -> list[str]:
        """Instances that the text names, as in a launch that clang gave up on."""
        written = self._written_arguments.get(template.name, ())
        return [template.qualified_name + each for each in written]

    @cached_property
    def _written_arguments(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        code = self.unit.code(self.unit.main_file)[: len(self.unit.text)]
        for name, written in dict.fromkeys(_INSTANCE.findall(code.decode("utf-8", "replace"))):
            spelling = " ".join(written.split())
            if _ARGUMENTS.fullmatch(spelling) and spelling.count("(") == spelling.count(")"):
                found.setdefault(name, []).append(spelling)
        return found

    def _guessed(self, template: Node) -> list[str]:
        numbers = self.met[template][0].kernel.numbers if template in self.met else ()
        return guessed_instances(template, numbers, self.options.every_launch)

    def _named(self, spelling: str) -> Node | None:
        probe = self._probes.get(self._probe_names[spelling])
        if probe and probe.initializer and not self.soundness.error_in(probe.extent):
            for function in (use.named for use in probe.initializer.walk()):
                if function and function.is_function:
                    return function.definition or function
        return None

    def _instance(self, spelling: str) -> Node | Refusal:
        if (function := self._named(spelling)) and function.is_kernel:
            return function
        errors = self.unit.errors if len(self._probe_names) == 1 else []
        reasons = (f": {each.message}" for each in errors if self.unit.is_appended(each.at))
        return Refusal(f"'{spelling}' names no single instance{next(reasons, '')}")

    def _choices_for(self, kernel: Node, arguments: str) -> list[Choice]:
        name, at = kernel.qualified_name, kernel.position
        if arguments:
            function = self._instance(name + arguments)
            return [Choice(instance_name(function) or name + arguments, at, function)]
        if kernel.kind != "FunctionTemplate":
            return [Choice(instance_name(kernel), at, kernel)]
        launched, made = self._launched.get(kernel, []), self._made.get(kernel, [])
        if self.options.every_launch:
            launched = list(dict.fromkeys([*launched, *made]))
        instances = launched or made or self._resolved(self._spelled(kernel))
        guesses = [] if instances else self._resolved(self._guessed(kernel))
        guesses = sorted(guesses, key=lambda each: each.ask("isInvalidDeclaration"))[:1]
        found = [Choice(instance_name(f), at, f, bool(guesses)) for f in instances or guesses]
        return found or [Choice(name, at, self._why_no_instance(kernel))]

    def _why_no_instance(self, template: Node) -> Refusal:
        """Asking for arguments would waste the user's time if no instance can be imported."""
        try:
            self.soundness.require(template)
        except Refusal as refusal:
            return refusal
        parameters = (each.name for each in template_parameters(template))
        return Refusal(
            "it is a template, and no launch in the file has constant arguments for it",
            f"name an instance: --kernel '{template.qualified_name}<{', '.join(parameters)}>'",
        )

    def _resolved(self, spellings: Sequence[str]) -> list[Node]:
        functions = [self._instance(each) for each in spellings if each in self._probe_names]
        return list(dict.fromkeys(each for each in functions if isinstance(each, Node)))

    def _unparsed(self) -> list[Choice]:
        """Kernels so broken that clang made no function of them."""
        unit, found = self.unit, []
        if not unit.errors:
            return []
        code = unit.code(unit.main_file)
        known = {node.name for node in self._all()}
        head = rb"^[^#\n]*\b__global__\b[^;{}#]{0,300}?(?!__)\b(\w+)\s*\([^;{}]{0,2000}\{"
        for match in re.finditer(head, code, re.MULTILINE):
            name = match[1].decode()
            is_inside = any(e.extent.holds(unit.main_file, match.start(1)) for e in self._all())
            if name not in known and b"\\" not in match[0] and not is_inside:
                at = unit.position_at(unit.main_file, match.start(1))
                found.append(Choice(name, at, Refusal("clang cannot parse its declaration")))
        return found


def _closed_up(launch: re.Match[str]) -> str:
    """nvcc takes `<< <` and `>> >`, which formatters leave, and clang does not. No offset moves."""
    return "<<< " + launch[1] + ">>>".ljust(len(launch[2]))


def _split(wanted: str, source: Source) -> tuple[str, str]:
    """A kernel's name, and its template arguments if it has any."""
    name, bracket, rest = wanted.partition("<")
    name, arguments = name.strip(), bracket + rest.rstrip()
    if bracket and not (_ARGUMENTS.fullmatch(arguments) and name.replace("::", "_").isidentifier()):
        message = f"'{wanted}' is not a kernel's name with template arguments"
        raise VyreError.at(Location(source.name), message, "as in 'reduce<float, 256>'")
    return name, arguments


def _may_run_on_host(function: Node) -> bool:
    return function.has_attribute("host") or "constexpr " in function.printed.partition("{")[0]


def _signature(kernel: Node) -> str:
    """The same in every parse. A name will not do: it shows `k<&f<int>>` as `k<&f>`."""
    return str(call("getCursorUSR", kernel.cursor))


def _named_apart(choices: list[Choice]) -> list[Choice]:
    """Overloads share a name, which kernels in a module cannot. A specialization comes twice."""
    taken: dict[str, int] = {}
    unique = {id(choice.function): choice for choice in choices}
    return [each._replace(name=claim(each.name, taken, ".", first=2)) for each in unique.values()]

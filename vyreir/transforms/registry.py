"""The list of passes, and the reading of pipelines such as `cse,bank-pad{budget=16384}`."""

from __future__ import annotations

import dataclasses
import inspect
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from typing import Any, Literal, get_args, get_origin, get_type_hints

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, ParseError
from xdsl.utils.hints import isa

from vyreir.diagnostics import Location, VyreError, did_you_mean, one_of
from vyreir.hardware.targets import get_target

# Each pass's module and class, imported only when it is asked for.
PASSES = {
    "bank-pad": "bank_pad.rewrite.BankPad",
    "vec-pack": "vec_pack.VecPack",
    "const-promote": "const_promote.ConstPromote",
    "shared-promote": "shared_promote.rewrite.SharedPromote",
    "optimize-memory": "optimize_memory.OptimizeMemory",
    "flatten-buffers": "flatten_buffers.FlattenBuffers",
    "canonicalize": "canonicalize.Canonicalize",
    "cse": "clean_up.Cse",
    "dce": "clean_up.Dce",
    "licm": "clean_up.Licm",
    "analyze-bank-conflict": "bank_pad.analysis.AnalyzeBankConflict",
    "analyze-coalesce": "coalesce.AnalyzeCoalesce",
    "analyze-vec-pack": "vec_pack.AnalyzeVecPack",
    "analyze-const-promote": "const_promote.AnalyzeConstPromote",
    "analyze-shared-promote": "shared_promote.analysis.AnalyzeSharedPromote",
}

# The ops that mlir-opt nests a pipeline on, and that are or may hold a kernel.
_ANCHORS = ("builtin.module", "any", "gpu.module", "gpu.func", "func.func", "vyre.kernel")
_NESTING = re.compile(r"""\{(?:"(?:[^"\\]|\\.)*+"|[^"}])*+\}|(?<![^,(])([\w.-]++)\(|\)(?![^,)])""")

_SPACES = re.compile(r'("(?:[^"\\]|\\.)*+")|\s*+([,{}=()])\s*+|\s++')
_TYPE_WORDS: dict[object, str] = {
    int: "an integer",
    bool: "true or false",
    str: "a name",
    float: "a float",
}


def pass_class(name: str) -> type[ModulePass]:
    module, _, class_name = PASSES[name].rpartition(".")
    found: type[ModulePass] = getattr(import_module(f"vyreir.transforms.{module}"), class_name)
    return found


class PassRegistry:
    """Our passes, and those that the given Python files define."""

    def __init__(self, files: Sequence[str] = ()) -> None:
        self._loaded = {each.name: each for path in files for each in _passes_in(path)}
        self.names = list(dict.fromkeys([*PASSES, *self._loaded]))

    def _class(self, name: str) -> type[ModulePass]:
        if name not in self.names:
            advice = did_you_mean(name, self.names) or "--list-passes lists them"
            raise VyreError.at(None, f"unknown pass '{name}'", advice)
        return self._loaded.get(name) or pass_class(name)

    def parse(self, pipeline: str) -> list[ModulePass]:
        try:
            specs = list(parse_pipeline(_unnested(_without_spare_spaces(pipeline))))
        except (ArgSpecParseError, ParseError, ValueError):
            advice = "write it as in 'cse,bank-pad{strategy=pad budget=16384}'"
            raise VyreError.at(None, f"cannot read the pipeline '{pipeline}'", advice) from None
        return [_instance(self._class(spec.name), spec) for spec in specs]

    def describe(self) -> str:
        lines = []
        for name in self.names:
            found = self._class(name)
            summary = inspect.cleandoc(found.__doc__ or "").partition("\n")[0]
            # A dataclass with no docstring is given its signature as one.
            is_signature = summary.startswith(f"{found.__name__}(")
            lines.append(name if is_signature or not summary else f"{name:<23} {summary}")
            lines += [
                f"{'':<26}{option}: {_describe_type(type)}"
                for option, type in _options(found).items()
                if option not in ("target", "as-written")
            ]
        return "".join(f"{line}\n" for line in lines)


def _without_spare_spaces(pipeline: str) -> str:
    """
    xDSL allows a space between options only. A quoted value keeps its own.

    >>> _without_spare_spaces(' cse , say{ text = "a,  b"  n=1 }')
    'cse,say{text="a,  b" n=1}'
    """
    return _SPACES.sub(lambda found: found[1] or found[2] or " ", pipeline.strip())


def _unnested(pipeline: str) -> str:
    """
    Every pass runs on every kernel, so only the order is left.

    >>> _unnested("builtin.module(gpu.module(cse,bank-pad{budget=0}),any(),dce)")
    'cse,bank-pad{budget=0},dce'
    """
    pieces, start, depth = [], 0, 0
    for mark in _NESTING.finditer(pipeline):
        if mark[0].startswith("{"):
            continue
        if mark[1] and mark[1] not in _ANCHORS:
            advice = did_you_mean(mark[1], _ANCHORS) or f"nest it on {one_of(_ANCHORS)}"
            raise VyreError.at(None, f"a pipeline cannot be nested on '{mark[1]}'", advice)
        depth += 1 if mark[1] else -1
        if depth < 0:
            break
        pieces.append(pipeline[start : mark.start()])
        start = mark.end()
    if depth:
        raise ValueError("unbalanced parentheses")
    if not pieces:
        return pipeline
    return ",".join(filter(None, (each.strip(",") for each in [*pieces, pipeline[start:]])))


def _options(found: type[ModulePass]) -> dict[str, Any]:
    types = get_type_hints(found)
    return {f.name.replace("_", "-"): types[f.name] for f in dataclasses.fields(found) if f.init}


def _describe_type(type: object) -> str:
    if get_origin(type) is Literal:
        return one_of(map(str, get_args(type)))
    plain = next(iter(get_args(type)), type)
    return _TYPE_WORDS.get(plain, str(type))


def _instance(found: type[ModulePass], spec: ArgSpec) -> ModulePass:
    options = _options(found)
    for name, values in spec.parameters.items():
        type = options.get(name.replace("_", "-"))
        if type is None:
            advice = did_you_mean(name, options) or f"its options are {', '.join(options)}"
            field = name.replace("-", "_")
            if field in inspect.get_annotations(found) and "__dataclass_fields__" not in vars(
                found
            ):
                advice = (
                    f"put @dataclass(frozen=True) on {found.__name__}, to make its fields options"
                )
            raise VyreError.at(None, f"'{spec.name}' has no option '{name}'", advice)
        is_flag = type is bool or bool in get_args(type)
        # mlir-opt also sets a switch by its name alone, and by 0 or 1.
        if is_flag and not isa(values, type) and values in ((), (0,), (1,)):
            values = spec.parameters[name] = (values != (0,),)
        value = values[0] if len(values) == 1 else values
        fits = isa(value, type) or isa(values, type)
        # To Python, though not to a user, true is an integer.
        if not fits or (isinstance(value, bool) and not is_flag):
            given = ",".join(map(str, values))
            choices = [choice for choice in get_args(type) if isinstance(choice, str)]
            message = f"the option '{name}' of '{spec.name}' must be {_describe_type(type)}"
            raise VyreError.at(None, f"{message}, found '{given}'", did_you_mean(given, choices))
        if name == "target":
            get_target(str(value))
    try:
        return found.from_pass_spec(spec)
    except ValueError as error:
        raise VyreError.at(None, f"bad options for '{spec.name}': {error}") from None


def _passes_in(path: str) -> list[type[ModulePass]]:
    loader = SourceFileLoader(f"vyreir_loaded_{len(sys.modules)}", path)
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    # Dataclasses and xDSL look a class's module up by name.
    module = sys.modules[loader.name] = module_from_spec(spec)
    try:
        code = loader.source_to_code(loader.get_data(path), path)
    except OSError as error:
        raise VyreError.at(Location(path), f"cannot read the file: {error.strerror}") from None
    except SyntaxError as error:
        raise VyreError.at(
            Location(path, error.lineno or 0, error.offset or 1), error.msg
        ) from None
    # A fault in the user's own Python keeps its traceback, which is what they need to mend it.
    exec(code, vars(module))
    found = [
        each
        for each in vars(module).values()
        if inspect.isclass(each) and issubclass(each, ModulePass) and each.__module__ == loader.name
        if hasattr(each, "name")
    ]
    if not found:
        advice = "derive a dataclass from vyreir.KernelPass and give it a name"
        raise VyreError.at(Location(path), "the file defines no pass", advice)
    return found

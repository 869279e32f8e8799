"""
`--check`: runs a kernel before and after a pass, on launches chosen to be awkward.

A trial is discarded if the original has a sanitizer error, traps, waits in vain, breaks its
`in_bounds` promise or passes a limit. Some trials replace initial values and flip `i1` parameters,
so a pointer is tried both null and not. A kernel that rests on a guess is checked as it stands.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from math import inf, prod
from typing import Literal, NamedTuple

from vyreir.diagnostics import Diagnostic, Reporter, VyreError, plural, spelled_dims
from vyreir.dialect.collecting import grouped
from vyreir.dialect.literals import Number
from vyreir.dialect.navigation import location_of, walk
from vyreir.dialect.ops import Access, BindingOp, Dims, GuessOp, KernelOp, OpaqueOp, ParamOp
from vyreir.dialect.types import I1, type_of
from vyreir.dialect.understood import needed_opaques
from vyreir.execution.compare import first_difference
from vyreir.execution.interpreter import RunOptions, RunResult, run
from vyreir.execution.launch import Launch, Style, prepare_launch, set_launch
from vyreir.execution.outcomes import LimitReached, Stuck, Trapped, Unfinished
from vyreir.execution.stand_ins import StandIns
from vyreir.hardware.targets import Target
from vyreir.syntax.printer import print_kernel

_OPTIONS = RunOptions(max_steps=1_000_000)
# A rewrite may do more work, such as filling a tile, but not without end.
_ROOMY = RunOptions(max_steps=_OPTIONS.max_steps * 20, max_memory=_OPTIONS.max_memory * 2)
_PROBE = RunOptions(sanitize=False, max_steps=200_000)
_LARGEST_SMALL_ARGUMENT = 128
_SHRUNK_BY = 8
_MOST_BUFFER_BYTES = 256 << 20
_MOST_THREADS = 1 << 16
_FAULTS = {
    "race": "races",
    "divergent-barrier": "has a divergent barrier",
    "divergent-warp": "has a divergent warp",
    "misaligned": "has a misaligned access",
}
_ENDS = {Trapped: "traps", Stuck: "waits in vain", LimitReached: "hits a limit"}


_Grid = Literal["typical", "single", "larger", "odd"]
_Args = Literal["typical", "smaller", "larger", "double", "tiny"]
_Buffers = Literal["whole", "short", "aliased"]
_FLOAT_SCALES = {"typical": 1.0, "smaller": -0.75, "larger": 1.25, "double": 2.0, "tiny": 0.125}


class _Recipe(NamedTuple):
    grid: _Grid
    args: _Args
    style: Style
    buffers: _Buffers = "whole"
    """`short` cuts the `?` buffers, and `aliased` gives the `may_alias` ones the same array."""


_RECIPES = (
    _Recipe("typical", "typical", "plain"),
    _Recipe("typical", "typical", "wide", "short"),
    _Recipe("single", "smaller", "tiny"),
    _Recipe("larger", "larger", "plain"),
    _Recipe("odd", "double", "plain", "short"),
    _Recipe("single", "tiny", "plain"),
    _Recipe("single", "typical", "plain", "aliased"),
    _Recipe("single", "typical", "zero"),
)


class _Run(NamedTuple):
    launch: Launch
    result: RunResult
    volatile: list[str]
    """Each volatile access in turn. Its index is left out, since a layout may change that."""
    stand_ins: StandIns


class Checker:
    """Keeps the original's results, since every later form of the kernel has to match them."""

    def __init__(
        self,
        kernel: KernelOp,
        target: Target,
        remarks: Reporter | None = None,
        *,
        prefer_small: bool = False,
        enough_steps: float = inf,
        shrink_after: float = inf,
    ) -> None:
        """
        Raises VyreError if the original gets through none of the trials. Users give real sizes for
        the counts, and a matrix product would take minutes at those. So small ones stand in if the
        launch is a long one, or if the caller prefers them. Trials stop at `enough_steps` in all.
        Those that come after `shrink_after` steps are all still run, with smaller arguments.
        """
        self._target, self._remarks, self._enough_steps = target, remarks, enough_steps
        self._shrink_after = shrink_after
        self._accepted = print_kernel(kernel)
        self._declared = _declarations(kernel)
        self._opaque = dict.fromkeys(f"'{op.source_name.data}'" for op in needed_opaques(kernel))
        self._opaque_places = [op.location for op in _opaques(kernel)]
        self._is_small = False
        if (small := _at_small_sizes(kernel)) and (prefer_small or _is_long(kernel, target)):
            with suppress(VyreError):
                self._run_original(small)
                self._is_small = True
        if not self._is_small:
            self._run_original(kernel)

    def _run_original(self, kernel: KernelOp) -> None:
        self._trials: list[tuple[str, _Run]] = []
        self._discarded: dict[str, list[str]] = {}
        """For each reason, the trials in words."""
        self.was_cut, self.whole_trials = False, 0
        """Whether any recipe had its arguments shrunk, and how many trials did not."""
        reasons, steps = [], 0
        for description, outcome, is_shrunk in _attempts(kernel, self._target, self._shrink_after):
            self.was_cut |= is_shrunk
            if isinstance(outcome, _Discard):
                self._discarded.setdefault(outcome.reason, []).append(description)
                reasons.append(_as_note(outcome.diagnostic))
            else:
                self._trials.append((description, outcome))
                self.whole_trials += not is_shrunk
                if (steps := steps + outcome.result.steps) >= self._enough_steps:
                    break
        if not self._trials:
            message = f"'{kernel.sym_name.data}' was not checked: {self._discards()}"
            raise VyreError(Diagnostic("error", message, location_of(kernel), None, (reasons[0],)))

    def check(self, pass_name: str, kernel: KernelOp) -> None:
        """Raises VyreError, naming the pass, if the kernel no longer does what the original did."""
        text = print_kernel(kernel)
        if text == self._accepted:
            return
        name = kernel.sym_name.data
        if what := _changed(self._declared, kernel):
            message = f"check failed: '{pass_name}' changed {what} in '{name}'"
            raise VyreError.at(location_of(kernel), message)
        placed = self._placed_alike(kernel)
        for description, trial in self._trials:
            if fault := self._fault(placed, trial):
                what, evidence = fault
                notes = (*evidence, Diagnostic("note", f"the trial had {description}"))
                message = f"check failed: '{pass_name}' {what} of '{name}'"
                raise VyreError(Diagnostic("error", message, location_of(kernel), None, notes))
        self._accepted = text
        if self._remarks:
            kept = "addresses" if self._opaque else "results"
            message = (
                f"check: '{pass_name}' kept the {kept} in {plural(len(self._trials), 'trial')}"
            )
            message += " at small sizes" if self._is_small else ""
            message += (
                f", with made-up values for {', '.join(self._opaque)}" if self._opaque else ""
            )
            message += f"; {self._discards()}" if self._discarded else ""
            self._remarks(Diagnostic("remark", message, location_of(kernel)))

    def _placed_alike(self, kernel: KernelOp) -> KernelOp:
        """An opaque op's made-up values follow from its place, which a patch may have moved."""
        places = [op.location for op in _opaques(kernel)]
        if len(places) == len(self._opaque_places) and places != self._opaque_places:
            kernel = kernel.clone()
            for op, place in zip(_opaques(kernel), self._opaque_places, strict=True):
                op.location = place
        return kernel

    def _fault(self, kernel: KernelOp, trial: _Run) -> tuple[str, list[Diagnostic]] | None:
        try:
            _, after, volatile, stand_ins = _run(
                kernel, trial.launch, self._target, _ROOMY, trial.stand_ins.by_thread
            )
        except VyreError as error:
            return "broke the run", [_as_note(error.diagnostics[0])]
        known = {(finding.kind, finding.binding) for finding in trial.result.findings}
        # An access that is sent to a copy of its buffer takes its old finding along.
        placed = {(f.kind, f.diagnostic.location) for f in trial.result.findings}
        for finding in after.findings:
            place = finding.diagnostic.location
            has_moved = place is not None and (finding.kind, place) in placed
            if (finding.kind, finding.binding) not in known and not has_moved:
                return "added a sanitizer finding to the run", [_as_note(finding.diagnostic)]
        if _sizes(trial.result) != _sizes(after):
            return "changed the outputs", []
        if difference := first_difference(after.outputs, trial.result.outputs):
            return "changed the result", [Diagnostic("note", f"{difference}, which was right")]
        printed = (each.printed.split("\n") for each in (trial.result, after))
        for what, old, new in (
            ("what is printed by the run", *printed),
            ("the volatile accesses", trial.volatile, volatile),
            ("what is given to the opaque ops", trial.stand_ins.seen, stand_ins.seen),
        ):
            for was, now in zip_longest(old, new):
                if was != now:
                    was, now = ("nothing" if each is None else repr(each) for each in (was, now))
                    return f"changed {what}", [Diagnostic("note", f"{now} stands where {was} did")]
        return None

    def _discards(self) -> str:
        reasons = ", ".join(
            f"{reason} in {len(trials)}" if trials[1:] else f"{reason} with {trials[0]}"
            for reason, trials in self._discarded.items()
        )
        count = sum(map(len, self._discarded.values()))
        return f"{plural(count, 'trial')} discarded, as the original {reasons}"


def _opaques(kernel: KernelOp) -> list[OpaqueOp]:
    return [op for op in walk(kernel) if isinstance(op, OpaqueOp)]


def _changed(declared: dict[str, object], kernel: KernelOp) -> str | None:
    """A layout is free once no opaque op takes its binding, as when their branch was dead."""
    now = _declarations(kernel)
    free = {_layout_of(each) for each in kernel.bindings if not each.opaque_users}
    kept = (what for what in (*declared, *now) if what not in free)
    return next((what for what in kept if declared.get(what) != now.get(what)), None)


def _layout_of(binding: BindingOp) -> str:
    return f"the layout of '{binding.label.data}'"


def _declarations(kernel: KernelOp) -> dict[str, object]:
    """What a kernel says of itself that no trial would miss, since each gives every buffer."""
    found: dict[str, object] = {}
    for binding in kernel.bindings:
        if binding.initial_values is not None:
            values = binding.initial_values.data.data.rstrip(b"\0")
            found[f"the initial values of '{binding.label.data}'"] = values
        if binding.opaque_users:
            found[_layout_of(binding)] = *binding.buffer, binding.space
    for param in kernel.params:
        if param.null_of is not None:
            found[f"the test of whether '{param.null_of.data}' is null"] = param.label.data
    found["the guesses"] = {op.why.data for op in kernel.block.ops if isinstance(op, GuessOp)}
    return found


def _run(
    kernel: KernelOp, launch: Launch, target: Target, options: RunOptions, by_thread: bool
) -> _Run:
    volatile: list[str] = []

    def note(access: Access, threads: int) -> None:
        what = f"{access.direction} of {access.value_type.bytes} bytes"
        volatile.append(f"{what} of {access.binding.label.data} by {plural(threads, 'thread')}")

    stand_ins = StandIns(by_thread)
    result = run(kernel, launch, target, options._replace(on_volatile=note, stand_ins=stand_ins))
    return _Run(launch, result, volatile, stand_ins)


def _at_small_sizes(kernel: KernelOp) -> KernelOp | None:
    """A copy without its large defaults and its grid, or None if it has no large default."""
    if not any(map(_is_large, kernel.params)):
        return None
    small = kernel.clone()
    small.attributes.pop("grid", None)
    for param in filter(_is_large, small.params):
        param.default = None
    return small


def _is_large(param: ParamOp) -> bool:
    return (param.typical or 0) > _LARGEST_SMALL_ARGUMENT


def _is_long(kernel: KernelOp, target: Target) -> bool:
    typical = _launched(kernel.clone(), kernel, _RECIPES[0])
    try:
        launch = prepare_launch(typical, target, max_memory=_MOST_BUFFER_BYTES)
        _run(typical, launch, target, _PROBE, by_thread=True)
    except Unfinished as error:
        return isinstance(error, LimitReached)
    return False


def _launched(
    variant: KernelOp, original: KernelOp, recipe: _Recipe, shrink: bool = False
) -> KernelOp:
    """Give a copy of the kernel the recipe's grid and arguments."""
    args = {param.label.data: _argument(param, recipe.args, shrink) for param in original.params}
    return set_launch(variant, _grid(original, recipe.grid), args)


def _sizes(result: RunResult) -> dict[str, int]:
    return {name: array.nbytes for name, array in result.outputs.items()}


def _as_note(diagnostic: Diagnostic) -> Diagnostic:
    return diagnostic._replace(severity="note", help=None)


class _Discard(NamedTuple):
    reason: str
    diagnostic: Diagnostic


def _attempts(
    kernel: KernelOp, target: Target, shrink_after: float
) -> Iterator[tuple[str, _Discard | _Run, bool]]:
    """Each with whether its arguments were shrunk."""
    variant, steps = kernel.clone(), 0
    can_alias = sum(bool(each.may_alias) for each in kernel.bindings) > 1
    for seed, recipe in enumerate(_RECIPES):
        if recipe.buffers == "aliased" and not can_alias:
            continue
        shrink = steps >= shrink_after and any(
            _argument(each, recipe.args, True) != _argument(each, recipe.args)
            for each in kernel.params
        )
        _launched(variant, kernel, recipe, shrink)
        args = "".join(f", {param.label.data}={param.typical}" for param in variant.params)
        description = f"grid {spelled_dims(variant.grid_size)}{args}, {recipe.style} values"
        description += "" if recipe.buffers == "whole" else f" and {recipe.buffers} buffers"
        outcome = _attempt(variant, target, recipe, seed)
        steps += outcome.result.steps if isinstance(outcome, _Run) else 0
        yield description, outcome, shrink


def _attempt(kernel: KernelOp, target: Target, recipe: _Recipe, seed: int) -> _Discard | _Run:
    try:
        launch = prepare_launch(
            kernel,
            target,
            seed=seed,
            style=recipe.style,
            fill_outputs=True,
            fill_tables=recipe.style in ("wide", "tiny"),
            max_memory=_MOST_BUFFER_BYTES,
        )
        _adjust_buffers(kernel, launch, recipe.buffers)
        done = _run(kernel, launch, target, _OPTIONS, by_thread=seed % 2 == 0)
    except (Trapped, Stuck, LimitReached) as error:
        return _Discard(_ENDS[type(error)], error.diagnostics[0])
    for finding in done.result.findings:
        if finding.is_error:
            return _Discard(_FAULTS[finding.kind], finding.diagnostic)
        if finding.kind == "out-of-range" and kernel.in_bounds is not None:
            return _Discard("breaks its in_bounds promise", finding.diagnostic)
    return done


def _adjust_buffers(kernel: KernelOp, launch: Launch, how: _Buffers) -> None:
    buffers = launch.buffers
    unsized = [each for each in kernel.bindings if each.is_external and each.buffer.length is None]
    if how == "short" and kernel.in_bounds is None:
        for binding in unsized:
            whole = buffers[binding.label.data]
            # An odd length ends in the middle of a vector.
            buffers[binding.label.data] = whole[: len(whole) * 2 // 3 | 1]
    elif how == "aliased":
        alike = grouped((b.buffer, b.label.data) for b in kernel.bindings if b.may_alias)
        for names in alike.values():
            buffers.update(dict.fromkeys(names, max((buffers[name] for name in names), key=len)))


def _grid(kernel: KernelOp, which: _Grid) -> Dims:
    sizes = list(kernel.grid_size)
    while prod(sizes) * kernel.threads > _MOST_THREADS:
        sizes[sizes.index(max(sizes))] = -(-max(sizes) // 2)
    x, y, z = sizes
    return {
        "typical": (x, y, z),
        "single": (1, 1, 1),
        "larger": (x + 1, y + (y > 1), z),
        "odd": (3, 1 + (y > 1), 1 + (z > 1)),
    }[which]


def _argument(param: ParamOp, which: _Args, shrink: bool = False) -> Number:
    type = type_of(param.result)
    typical = (1.5 if type.is_float else 64) if param.typical is None else param.typical
    if type is I1:
        return int(bool(typical)) ^ (which in ("smaller", "double"))
    if type.is_float:
        return typical * _FLOAT_SCALES[which]
    choices = {
        "typical": typical,
        "smaller": abs(int(typical)) * 3 // 4 | 1,
        "larger": typical + 35,
        "double": typical * 2,
        "tiny": 5,
    }
    value = int(choices[which])
    return type.wrap(-(-value // _SHRUNK_BY) if shrink and value > 2 * _SHRUNK_BY else value)

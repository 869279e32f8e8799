"""Ranges and forms are what rewrites are proved by, so they are tried against running the ops."""

import random
from math import prod

import numpy as np
import pytest

import vyreir
from helpers.strategies import RACE_FREE, kernel_of
from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.polynomials import Forms, Id, Widened
from vyreir.analysis.ranges import Ranges
from vyreir.dialect.navigation import only_kernel, walk
from vyreir.dialect.semantics import storage_dtype
from vyreir.dialect.types import SCALARS, type_of
from vyreir.hardware.targets import TARGETS

BINARY = ("add", "mul") * 2 + ("sub", "shl", "shr", "and", "or", "xor", "div", "rem", "min", "max")
TYPES = ("ui8", "si8", "ui32", "si32", "si64")
PREDICATES = ("lt", "le", "gt", "ge", "ne")
THREADS = 64


def generated(seed):
    """Random arithmetic under random guards. Each value is stored in a buffer of its own."""
    pick, lines, bindings, depth = random.Random(seed), [], [], 0
    values = {"ui32": ["%t", "%n"]}

    def define(text, type):
        name = f"v{len(bindings)}"
        bindings.append(
            f'%{name}.b = vyre.binding "{name}" slot {len(bindings)} global write_only'
            f" : memref<{THREADS}x{type}>"
        )
        lines.extend([f"%{name} = vyre.{text}", f"vyre.store %{name}, %{name}.b[%t] : {type}"])
        values.setdefault(type, []).append(f"%{name}")
        return f"%{name}"

    for step in range(24):
        type = pick.choice(list(values))
        x = pick.choice(values[type][-4:] + values[type][:1])
        number = SCALARS[type].wrap(
            pick.choice([0, 1, 2, 3, 4, 7, 8, 31, 32, 100, -1, -4, 1 << 27])
        )
        y = (
            pick.choice(values[type])
            if pick.random() < 0.3
            else define(f"const {number} : {type}", type)
        )
        roll = pick.random()
        if roll < 0.15:
            define(f"cast {x} : {type} to {(other := pick.choice(TYPES))}", other)
        elif roll < 0.3:
            lines.append(f"%p{step} = vyre.cmp {pick.choice(PREDICATES)}, {x}, {y} : {type}")
            leaves = pick.random() < 0.5
            lines.append(f"vyre.if %p{step} {{" + (" vyre.return }" if leaves else ""))
            depth += not leaves
        else:
            define(f"{pick.choice(BINARY)} {x}, {y} : {type}", type)
    head = ['%n = vyre.param "n" default 1 : ui32', "%t = vyre.local_id x"]
    return (
        f"vyre.kernel @k workgroup [{THREADS}, 1, 1] {{\n"
        + "\n".join([*bindings, *head, *lines])
        + "}" * (depth + 1)
    )


def values_in_a_run(module, n):
    """For each stored value, what each thread that got there made of it."""
    stores = [op for op in walk(only_kernel(module)) if isinstance(op, vyreir.ops.StoreOp)]

    def outputs(filler):
        start = {
            op.binding.label.data: np.full(THREADS, filler, storage_dtype(op.value_type))
            for op in stores
        }
        return vyreir.run(module, start, args={"n": n}, sanitize=False).outputs

    first, second = outputs(0), outputs(1)
    return {
        op: {t: int(first[name][t]) for t in np.flatnonzero(first[name] == second[name]).tolist()}
        for op in stores
        for name in [op.binding.label.data]
    }


def evaluated(form, atoms, known, thread):
    def value(atom):
        if isinstance(atom, Widened):
            return atom.type.wrap(evaluated(atom.form, atoms, known, thread))
        return thread if isinstance(atom, Id) else known[atom][thread]

    return sum(factor * prod(value(atoms[n]) for n in monomial) for monomial, factor in form)


@pytest.mark.parametrize("seed", range(60))
def test_every_value_is_in_its_range_and_equals_its_form(seed):
    module = vyreir.parse(generated(seed))
    kernel = only_kernel(module)
    ranges = Ranges(kernel)
    forms = Forms(kernel, ranges)
    for n in (5, 2**32 - 3):
        found = values_in_a_run(module, n)
        known = {op.value: seen for op, seen in found.items()}
        known[kernel.params[0].result] = dict.fromkeys(range(THREADS), n)
        for store, seen in found.items():
            bounds, form = ranges.of(store.value, store), forms.of(store.value)
            multiple = min(forms.multiple_of(form), 1 << type_of(store.value).bits)
            for thread, value in seen.items():
                assert bounds.low <= value <= bounds.high
                assert value % multiple == 0
                total = evaluated(form, forms.atoms, known, thread)
                assert type_of(store.value).wrap(total) == value


@pytest.mark.parametrize("seed", range(20))
def test_following_only_addresses_loses_nothing_about_them(seed):
    kernel = kernel_of(RACE_FREE[seed % len(RACE_FREE)](random.Random(seed)))
    facts, complete = KernelFacts(kernel, TARGETS["sm_90"]), Ranges(kernel)
    accesses = [op for op in walk(kernel) if isinstance(op, vyreir.ops.AccessOp)]
    assert accesses
    for op in accesses:
        assert facts.ranges.of(op.index, op) == complete.of(op.index, op)


def test_ranges_follow_guards_steps_and_wrap_around_but_not_defaults():
    module = vyreir.parse("""vyre.kernel @k workgroup [256, 1, 1] grid [2, 1, 1] {
      %a = vyre.binding "a" slot 0 global read_only : memref<64xf32>
      %n = vyre.param "n" default 4 : ui32
      %c1 = vyre.const 1 : ui32
      %c8 = vyre.const 8 : ui32
      %c32 = vyre.const 32 : ui32
      %t = vyre.local_id x
      %g = vyre.workgroup_id x
      %below = vyre.sub %t, %c1 : ui32
      %back = vyre.add %below, %c1 : ui32
      %0 = vyre.load %a[%back] : f32
      %1 = vyre.load %a[%n] : f32
      %2 = vyre.load %a[%g] : f32
      %few = vyre.cmp lt, %t, %c32 : ui32
      vyre.if %few {
        %3 = vyre.load %a[%back] : f32
        vyre.for %k = %c8 to %c32 step %c8 {
          %4 = vyre.load %a[%k] : f32
        }
      }
    }""")
    ranges = KernelFacts(only_kernel(module), TARGETS["sm_90"]).ranges
    loads = [op for op in module.walk() if isinstance(op, vyreir.ops.LoadOp)]
    top = 2**32 - 1
    assert [ranges.of(op.index, op) for op in loads] == [
        (0, 255),
        (0, top),
        (0, top),
        (0, 31),
        (8, 24),
    ]
    assert [ranges.stays_inside(op.access) for op in loads] == [False, False, False, True, True]

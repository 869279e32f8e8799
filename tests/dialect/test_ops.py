"""Ops answer for themselves, and nothing runs or writes an op that it does not know."""

import numpy as np
import pytest
from xdsl.irdl import irdl_op_definition
from xdsl.traits import Commutative, ConstantLike, MemoryEffectKind, get_effects
from xdsl.utils.exceptions import VerifyException

import vyreir
from vyreir.dialect import ops
from vyreir.dialect.builder import Builder, word
from vyreir.dialect.keywords import Direction
from vyreir.dialect.navigation import accesses_in, only_kernel, walk
from vyreir.execution.check import Checker
from vyreir.execution.tracer import trace
from vyreir.hardware.targets import TARGETS

SM_90 = TARGETS["sm_90"]
WRITERS = ("cuda", "wgsl", "mlir", "descriptor")
READ, WRITE = MemoryEffectKind.READ, MemoryEffectKind.WRITE


def module_of(body):
    return vyreir.parse(f"""vyre.kernel @k workgroup [32, 1, 1] {{
      %data = vyre.binding "data" slot 0 global read_write : memref<64xui32>
      %tile = vyre.binding "tile" slot 1 shared read_write : memref<64xui32>
      %t = vyre.local_id x
      %two = vyre.const 2 : ui32
      {body}
    }}""")


def named(module, name):
    return next(op for op in walk(module) if op.name == f"vyre.{name}")


def test_an_op_with_wrong_parts_fails_its_own_verify():
    module = module_of("%x = vyre.add %t, %two : ui32\n %f = vyre.const 1.0 : f32")
    add, binding = named(module, "add"), named(module, "binding")
    add.verify()
    lhs, number = add.args[0], add.next_op.result
    for operands, fault in (([lhs] * 5, "takes 2 operands, found 5"), ([lhs, number], "type f32")):
        add.operands = operands
        with pytest.raises(VerifyException, match=fault):
            add.verify()
    binding.space = word("shraed")
    with pytest.raises(VerifyException, match="unknown memory space 'shraed'"):
        binding.verify()


@pytest.mark.parametrize(
    ("text", "directions", "effects"),
    [
        ("%x = vyre.load %data[%t] : ui32", ["load"], {READ}),
        ("%x = vyre.load %data[%t] {volatile} : ui32", ["load"], {READ, WRITE}),
        ("vyre.store %two, %data[%t] : ui32", ["store"], {WRITE}),
        ("%x = vyre.atomic add, %two, %data[%t] : ui32", ["atomic"], {READ, WRITE}),
        ("%x = vyre.atomic_cas %two, %two, %data[%t] : ui32", ["atomic"], {READ, WRITE}),
        ("vyre.barrier", [], {READ, WRITE}),
        ("vyre.fence", [], {READ, WRITE}),
        ("%x = vyre.length %data", [], set()),
    ],
)
def test_an_op_says_what_it_touches(text, directions, effects):
    op = only_kernel(module_of(text)).block.last_op
    found = [(a.direction, a.binding.label.data, a.index.name_hint) for a in op.memory_accesses()]
    assert found == [(direction, "data", "t") for direction in directions]
    assert {effect.kind for effect in get_effects(op)} == effects


def test_traits_tell_constants_and_commutative_ops():
    module = module_of("%x = vyre.add %t, %two : ui32\n %y = vyre.sub %t, %two : ui32")
    add, sub = named(module, "add"), named(module, "sub")
    assert (add.has_trait(Commutative), sub.has_trait(Commutative)) == (True, False)
    assert ConstantLike.get_constant_value(add.args[1]).value.data == 2
    assert ConstantLike.get_constant_value(add.args[0]) is None


def test_an_access_stays_equal_when_its_index_is_rewritten():
    module = module_of("%x = vyre.load %data[%t] : ui32")
    [before] = accesses_in(module)
    before.op.operands[before.indices_at[0]] = named(module, "const").result
    assert accesses_in(module) == [before]
    assert ops.constant_of(before.index) == 2


@irdl_op_definition
class MatchOp(ops.SubgroupOp):
    name = "vyre.match"


@pytest.mark.parametrize("to", ["run", "trace", *WRITERS])
def test_a_new_op_is_not_taken_for_its_sibling(to):
    module = module_of("vyre.store %two, %data[%t] : ui32")
    store = named(module, "store")
    builder = Builder(lambda op: store.parent.insert_op_before(op, store))
    store.operands[1] = builder.create(MatchOp, [store.index], [store.index.type]).result
    actions = {"run": vyreir.run, "trace": lambda each: trace(only_kernel(each), SM_90)}
    with pytest.raises(vyreir.VyreError, match=r"'vyre\.match'"):
        actions.get(to, lambda each: vyreir.translate(each, to))(module)


def test_a_new_direction_is_not_costed_as_a_store():
    assert SM_90.bank_rule(Direction.STORE, 4).banks == 32
    with pytest.raises(KeyError, match="prefetch"):
        SM_90.bank_rule("prefetch", 4)


def test_an_opaque_value_that_nothing_needs_is_left_out():
    store = "vyre.store %t, %data[%t] : ui32"
    unneeded = '%a, %b = vyre.opaque "clock"(%t) : ui32, f32\n %c = vyre.mul %a, %t : ui32\n'
    module = module_of(unneeded + store)
    assert np.array_equal(vyreir.run(module).outputs["data"][:32], np.arange(32))
    for to in WRITERS:
        assert "clock" not in vyreir.translate(module, to)
    assert "clock" in vyreir.print_module(module)


@pytest.mark.parametrize(
    "body",
    [
        'vyre.opaque "asm"(%tile)',
        '%x = vyre.opaque "asm"() : i1\n vyre.if %x { vyre.return }',
        '%x = vyre.opaque "asm"() : ui32\n %y = vyre.not %x : ui32\n vyre.print "%u", %y',
    ],
)
def test_a_needed_opaque_op_is_refused_by_name_and_line(body):
    with pytest.raises(vyreir.VyreError, match="needs 'asm'") as raised:
        vyreir.run(module_of(body))
    assert raised.value.diagnostics[0].location.line == 6


def test_an_opaque_index_is_unknown_to_the_tracer():
    module = module_of('%a, %b = vyre.opaque "asm"() : f32, ui32\n %x = vyre.load %tile[%b] : ui32')
    [site] = trace(only_kernel(module), SM_90).sites.values()
    assert (site.addresses, site.cause) == ("unknown", named(module, "opaque"))


THROUGH_A_TILE = """
    %at, %x = vyre.opaque "asm"(%t) : ui32, ui32
    vyre.store %x, %tile[%at] : ui32
    vyre.barrier
    %y = vyre.load %tile[{}] : ui32
    vyre.store %y, %data[%t] : ui32"""
STORE, LOAD = "vyre.store %t, %tile[%t] : ui32\n", "%x = vyre.load %tile[%t] : ui32\n"
TAKES, OUT = 'vyre.opaque "asm"(%tile)\n', "vyre.store %x, %data[%t] : ui32"


@pytest.mark.parametrize(
    ("before", "after", "fault"),
    [
        (THROUGH_A_TILE.format("%t"), THROUGH_A_TILE.format("%two"), "changed the result"),
        (STORE + TAKES, TAKES + STORE, "what is given to the opaque ops"),
        (STORE + TAKES + LOAD + OUT, STORE + LOAD + TAKES + OUT, "changed the result"),
        (TAKES, "", "what is given to the opaque ops"),
    ],
)
def test_the_check_sees_a_fault_around_an_opaque_op(before, after, fault):
    checker = Checker(only_kernel(module_of(before)), SM_90)
    checker.check("harmless", only_kernel(module_of(before + "\n %idle = vyre.lane_id")))
    with pytest.raises(vyreir.VyreError, match=fault):
        checker.check("wrong", only_kernel(module_of(after)))

"""What `--check` can tell of a kernel with opaque ops."""

import pytest

import vyreir
from vyreir.diagnostics import VyreError
from vyreir.dialect.navigation import only_kernel
from vyreir.execution.check import Checker
from vyreir.hardware.targets import TARGETS
from vyreir.transforms.flatten_buffers import flattened

ELAPSED = """vyre.kernel @k workgroup [32, 1, 1] {
  %o = vyre.binding "o" slot 0 global write_only : memref<32xui32>
  %s = vyre.binding "s" slot 1 shared read_write : memref<4x8xf32>
  %t = vyre.local_id x
  %a = vyre.opaque "clock"() : ui32
  vyre.opaque "fill"(%s)
  vyre.loop {
    %again = vyre.opaque "try_wait"() : i1
    vyre.yield %again : i1
  }
  %b = vyre.opaque "clock"() : ui32
  %d = vyre.sub %b, %a : ui32
  vyre.store %d, %o[%t] : ui32
}"""


def test_a_wait_ends_and_two_calls_of_one_op_differ():
    kernel, remarks = only_kernel(vyreir.parse(ELAPSED)), []
    checker = Checker(kernel, TARGETS["sm_90"], remarks.append)
    checker.check("flatten-buffers", flattened(kernel))
    assert "kept the addresses" in remarks[0].message and "discarded" not in remarks[0].message
    merged = only_kernel(vyreir.parse(ELAPSED.replace("%b, %a", "%a, %a")))
    with pytest.raises(VyreError, match="changed the result"):
        checker.check("merge", merged)


def test_a_layout_is_kept_for_as_long_as_an_opaque_op_takes_its_binding():
    dead = '%no = vyre.const false : i1 vyre.if %no { vyre.opaque "fill"(%s) }'
    text = ELAPSED.replace('vyre.opaque "fill"(%s)', dead)
    checker = Checker(only_kernel(vyreir.parse(text)), TARGETS["sm_90"])
    with pytest.raises(VyreError, match="changed the layout of 's'"):
        checker.check("pad", only_kernel(vyreir.parse(text.replace("4x8", "4x9"))))
    module = vyreir.parse(text)
    vyreir.run_passes(module, "canonicalize", check=True)
    assert not only_kernel(module).bindings[1].opaque_users

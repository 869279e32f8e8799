"""What someone who knows MLIR writes first gets a help line that leads to our spelling."""

import pytest

import vyreir

HEAD = """vyre.kernel @k workgroup [32, 1, 1] {
  %b = vyre.binding "b" slot 0 global read_write : memref<32xf32>
  %x = vyre.local_id x
"""


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("%y = gpu.thread_id x", "'vyre.local_id'"),
        ("%y = vyre.block_id x", "'vyre.workgroup_id'"),
        ("%y = gpu.grid_dim x", "'vyre.num_workgroups'"),
        ("%y = gpu.block_dim x", "'fixed_workgroup'"),
        ("%y = vyre.workgroup_size x", "'fixed_workgroup'"),
        ("%y = vyre.const 1 : index", "ui32"),
        ("%y = vyre.load %b[%x] : memref<32xf32>", "vyre.load %b[%i] : f32"),
        ("%y = vyre.local_id y : ui32", "without a type"),
        ('vyre.print "%u", %x : ui32', "without a type"),
    ],
)
def test_a_habit_from_mlir_gets_help(line, advice):
    with pytest.raises(vyreir.VyreError) as raised:
        vyreir.parse(f"{HEAD}  {line}\n}}", format="vyre")
    assert advice in raised.value.diagnostics[0].help

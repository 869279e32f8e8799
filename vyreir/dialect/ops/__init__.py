"""
The ops of the `vyre` dialect. docs/language.md gives their syntax and meaning.

IRDL states each op's parts, its `check` the rules for their types, and its traits what xDSL's
passes may do with it. `verifier` has the rules between ops. Make ops with `builder.Builder`.

Importers and passes also use these attributes:

- Kernel: `ptx_target` is the `.target` of the PTX that it was read from. `shared_bytes` is the
  dynamic shared memory that its CUDA was read with, so written CUDA traps if a launch asks for
  more.
- Binding: `variable` names the `__device__` or `__constant__` variable that a file's kernels share.
  A run gives one array to `may_alias` bindings with the same `typical_array`. `tile_of` marks a
  tile that `shared-promote` made.
- Binding, for advice only: `source_name` and `source_element` are the source's name and element
  type. `source_arrays` lists the members, casts and views through which the source sees it, as in
  "t[32][32] of 4-byte float at 16; …". A pointer has no first extent there, and a strided memref
  adds "with strides [64, 1]".
- For the model of the compiler only: a binding's `source_align` is its declared alignment, and a
  constant's `known_modulo` says that it came from `blockDim`, which is known only modulo that.
- Loop: `unroll` becomes `#pragma unroll`. `overflow = "undefined"` promises that the counter does
  not overflow, so that a writer need not test for it.

`may_fuse` also lets an f32 atomic add in global memory flush subnormals, as PTX's does. The cache
hint `cv` is volatile, and no other changes a result. In a subgroup of 64, a `ui32` mask names both
halves alike. The intrinsics `__syncthreads_count`, `_and` and `_or` stand for the whole `vyre.if`
that gives their value.
"""

from __future__ import annotations

from xdsl.dialect_interfaces.constant_materialization import ConstantMaterializationInterface
from xdsl.ir import Attribute, Dialect, Operation

from vyreir.dialect.attributes import RECORD_FIELDS, record_class
from vyreir.dialect.ops.base import NAMED_OPS, Access, Dims, VyreOp, memory_accesses
from vyreir.dialect.ops.control import ForOp, IfOp, LoopOp, PrintOp, ReturnOp, TrapOp, YieldOp
from vyreir.dialect.ops.declarations import BindingOp, GuessOp, KernelOp, ParamOp
from vyreir.dialect.ops.memory import (
    AccessOp,
    AtomicCasOp,
    AtomicOp,
    BarrierOp,
    FenceOp,
    LengthOp,
    LoadOp,
    StoreOp,
    memory_scope_of,
)
from vyreir.dialect.ops.subgroup import BallotOp, ShuffleOp, SubgroupOp, SubgroupReduceOp
from vyreir.dialect.ops.tensor import (
    AsyncCommitOp,
    AsyncCopyOp,
    AsyncWaitOp,
    CollectiveOp,
    FragmentLoadOp,
    FragmentOp,
    FragmentStoreOp,
    LdMatrixOp,
    MatrixOp,
    MmaOp,
    StMatrixOp,
    TensorOp,
)
from vyreir.dialect.ops.values import (
    BitcastOp,
    CastOp,
    CmpOp,
    ConstOp,
    ElementwiseOp,
    ExtractOp,
    GlobalIdOp,
    IdOp,
    IntrinsicOp,
    LaneIdOp,
    LocalIdOp,
    NumWorkgroupsOp,
    OpaqueOp,
    PackOp,
    PureOp,
    SelectOp,
    SubgroupSizeOp,
    WorkgroupIdOp,
    constant_of,
    elementwise_class,
)
from vyreir.dialect.signatures import ELEMENTWISE

__all__ = [
    "OP_NAMES",
    "Access",
    "AccessOp",
    "AsyncCommitOp",
    "AsyncCopyOp",
    "AsyncWaitOp",
    "AtomicCasOp",
    "AtomicOp",
    "BallotOp",
    "BarrierOp",
    "BindingOp",
    "BitcastOp",
    "CastOp",
    "CmpOp",
    "CollectiveOp",
    "ConstOp",
    "Dims",
    "ElementwiseOp",
    "ExtractOp",
    "FenceOp",
    "ForOp",
    "FragmentLoadOp",
    "FragmentOp",
    "FragmentStoreOp",
    "GlobalIdOp",
    "GuessOp",
    "IdOp",
    "IfOp",
    "IntrinsicOp",
    "KernelOp",
    "LaneIdOp",
    "LdMatrixOp",
    "LengthOp",
    "LoadOp",
    "LocalIdOp",
    "LoopOp",
    "MatrixOp",
    "MmaOp",
    "NumWorkgroupsOp",
    "OpaqueOp",
    "PackOp",
    "ParamOp",
    "PrintOp",
    "PureOp",
    "ReturnOp",
    "SelectOp",
    "ShuffleOp",
    "StMatrixOp",
    "StoreOp",
    "SubgroupOp",
    "SubgroupReduceOp",
    "SubgroupSizeOp",
    "TensorOp",
    "TrapOp",
    "VyreOp",
    "WorkgroupIdOp",
    "YieldOp",
    "constant_of",
    "dialect",
    "memory_accesses",
    "memory_scope_of",
    "op_class",
]


OP_NAMES = frozenset([*NAMED_OPS, *(f"vyre.{kind}" for kind in ELEMENTWISE)])


def op_class(name: str) -> type[VyreOp]:
    """The class of one of `OP_NAMES`."""
    return NAMED_OPS.get(name) or elementwise_class(name.removeprefix("vyre."))


class _MakesConstants(ConstantMaterializationInterface):
    def materialize_constant(self, value: Attribute, type: Attribute) -> Operation:
        return ConstOp.create(result_types=[type], attributes={"value": value})


def dialect() -> Dialect:
    ops: list[type[Operation]] = [op_class(name) for name in sorted(OP_NAMES)]
    return Dialect("vyre", ops, [record_class(kind) for kind in RECORD_FIELDS], [_MakesConstants()])

"""
The op classes, for passes outside this package. docs/language.md gives their meaning.

Ops are xDSL operations, and their operands and results are `SSAValue`s. An attribute is xDSL's
wrapper, so write `binding.space.data == "shared"`, and is None if it was left out. The members
after "Plain" are Python values and ops. `constant_of(value)` gives the number of a `vyre.const`, or
None. Only the members listed here keep working in later releases.

- `KernelOp`: `body`. Attributes `sym_name`, `workgroup`, `grid`, `in_bounds`, `flush_subnormals`,
  `may_fuse`, `fixed_workgroup`. Plain `block`, `bindings`, `params`, `workgroup_size`, `grid_size`,
  `threads`.
- `BindingOp`: `result`. Attributes `label` (its name), `slot`, `space`, `access`, `may_alias`,
  `align`, `layout`, `initial_values`, `starts_zero`. Plain `buffer` (a BufferType), `alignment`,
  `is_external`, `accesses` (without the tensor ops), `opaque_users` (while it has one, a pass must
  leave it as it is).
- `ParamOp`: `result`. Attributes `label`, `default`, `null_of`. Plain `typical` (the default).
- `OpaqueOp`: `args`, `outputs`. Attributes `source_name`, `has_effects`. Plain `bindings`.
- `GuessOp`: attributes `why`, `help`.

- `AccessOp`, the base of this group: `buffer`, `indices`, `index` (which raises unless there is
  just one). Plain `binding`, `value_type`, `span` (in the binding's scalars), `direction` ("load",
  "store" or "atomic"), `is_volatile`, `hint` (the cache hint).
- `LoadOp`: `result`.
- `StoreOp`: `value`.
- `AtomicOp`: `value`, `result`. Attributes `kind`, `memory_scope`.
- `AtomicCasOp`: `expected`, `value`, `result`. Attribute `memory_scope`.

- `PureOp`, the base of this group, which also has `SubgroupSizeOp` and `LaneIdOp`: `result`.
- `ConstOp`: attribute `value`. Plain `number`.
- `ElementwiseOp`: `args`. Plain `kind`, such as "add".
- `CmpOp`: `lhs`, `rhs`. Attribute `predicate`.
- `SelectOp`: `condition`, `if_true`, `if_false`.
- `CastOp`, `BitcastOp`: `input`.
- `ExtractOp`: `vector`. Attribute `position`.
- `PackOp`: `elements`.
- `IntrinsicOp`: `value`, `args`. Attribute `callee`.
- `LengthOp`: `buffer`. Plain `binding`.
- `IdOp`, the base of `LocalIdOp`, `WorkgroupIdOp`, `GlobalIdOp` and `NumWorkgroupsOp`: attribute
  `axis`. Plain `dimension` (0 to 2).

- `SubgroupOp`, the base of this group, which also has `BallotOp`: `value`, `mask`, `result`.
- `ShuffleOp`: `lane`.
- `SubgroupReduceOp`: attribute `kind`.

- `TensorOp` is the base of this group, and `CollectiveOp` of the ops that a warp does together.
- `LdMatrixOp`, `StMatrixOp`, `FragmentLoadOp`, `FragmentStoreOp`: `buffer`, `registers`.
- `MmaOp`: `args`, `outputs`.
- `AsyncCopyOp`, `AsyncCommitOp` and `AsyncWaitOp` start, group and complete copies.

- `IfOp`: `condition`, `outputs`, `then_region`, `else_region`.
- `ForOp`: `lower`, `upper`, `step`, `initial`, `outputs`, `body`, and the block's arguments
  `counter` and `carried`. Plain `wraps`.
- `LoopOp`: `initial`, `outputs`, `body`, `carried`.
- `YieldOp`: `values`.
- `BarrierOp`: `mask`. Attribute `scope`. Plain `reach` ("subgroup", "workgroup" or "grid").
- `TrapOp`: `code`. Attribute `message`.
- `PrintOp`: `args`. Attribute `format`.
- `FenceOp`: attribute `memory_scope`.
- `ReturnOp` has no members.
"""

from vyreir.dialect.ops import (  # noqa: I001
    AccessOp as AccessOp,
    AsyncCommitOp as AsyncCommitOp,
    AsyncCopyOp as AsyncCopyOp,
    AsyncWaitOp as AsyncWaitOp,
    AtomicCasOp as AtomicCasOp,
    AtomicOp as AtomicOp,
    BallotOp as BallotOp,
    BarrierOp as BarrierOp,
    BindingOp as BindingOp,
    BitcastOp as BitcastOp,
    CastOp as CastOp,
    CmpOp as CmpOp,
    CollectiveOp as CollectiveOp,
    ConstOp as ConstOp,
    ElementwiseOp as ElementwiseOp,
    ExtractOp as ExtractOp,
    FenceOp as FenceOp,
    ForOp as ForOp,
    FragmentLoadOp as FragmentLoadOp,
    FragmentStoreOp as FragmentStoreOp,
    GlobalIdOp as GlobalIdOp,
    GuessOp as GuessOp,
    IdOp as IdOp,
    IfOp as IfOp,
    IntrinsicOp as IntrinsicOp,
    KernelOp as KernelOp,
    LaneIdOp as LaneIdOp,
    LdMatrixOp as LdMatrixOp,
    LengthOp as LengthOp,
    LoadOp as LoadOp,
    LocalIdOp as LocalIdOp,
    LoopOp as LoopOp,
    MmaOp as MmaOp,
    NumWorkgroupsOp as NumWorkgroupsOp,
    OpaqueOp as OpaqueOp,
    PackOp as PackOp,
    ParamOp as ParamOp,
    PrintOp as PrintOp,
    PureOp as PureOp,
    ReturnOp as ReturnOp,
    SelectOp as SelectOp,
    ShuffleOp as ShuffleOp,
    StMatrixOp as StMatrixOp,
    StoreOp as StoreOp,
    SubgroupOp as SubgroupOp,
    SubgroupReduceOp as SubgroupReduceOp,
    SubgroupSizeOp as SubgroupSizeOp,
    TensorOp as TensorOp,
    TrapOp as TrapOp,
    WorkgroupIdOp as WorkgroupIdOp,
    YieldOp as YieldOp,
    constant_of as constant_of,
)

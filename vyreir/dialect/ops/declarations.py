"""A kernel, and what stands only at its top level."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, IntegerType, StringAttr, UnitAttr
from xdsl.ir import Block
from xdsl.irdl import attr_def, opt_attr_def, region_def, result_def, traits_def
from xdsl.traits import IsolatedFromAbove, NoTerminator, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException

from vyreir.diagnostics import VyreError, did_you_mean, plural
from vyreir.dialect import op_rules as rules
from vyreir.dialect.keywords import Rights, Space
from vyreir.dialect.literals import Number, array_values, literal_value
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.ops.base import Access, Dims, VyreOp, define, memory_accesses
from vyreir.dialect.types import I1, UI32, BufferType, describe, describe_buffer

if TYPE_CHECKING:
    from vyreir.dialect.ops.memory import AccessOp
    from vyreir.dialect.ops.values import OpaqueOp


@define
class KernelOp(VyreOp):
    name = "vyre.kernel"
    sym_name = attr_def(StringAttr)
    workgroup = attr_def(DenseArrayBase)
    grid = opt_attr_def(DenseArrayBase)
    in_bounds = opt_attr_def(UnitAttr)
    flush_subnormals = opt_attr_def(UnitAttr)
    may_fuse = opt_attr_def(UnitAttr)
    fixed_workgroup = opt_attr_def(UnitAttr)
    ptx_target = opt_attr_def(StringAttr)
    """It was read from PTX with this `.target`, so no command can edit its source."""
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolOpInterface())

    @property
    def block(self) -> Block:
        return self.body.block

    @property
    def workgroup_size(self) -> Dims:
        return cast(Dims, self.workgroup.get_values())

    @property
    def is_workgroup_fixed(self) -> bool:
        """It is marked so, or a binding has a layout, whose proof used the workgroup's size."""
        return self.fixed_workgroup is not None or any(each.layout for each in self.bindings)

    @property
    def threads(self) -> int:
        """In one workgroup."""
        x, y, z = self.workgroup_size
        return x * y * z

    @property
    def grid_size(self) -> Dims:
        """The typical launch. A rewrite's correctness must never depend on it."""
        return (1, 1, 1) if self.grid is None else cast(Dims, self.grid.get_values())

    @property
    def bindings(self) -> list[BindingOp]:
        return [op for op in self.block.ops if type(op) is BindingOp]

    @property
    def has_shapes(self) -> bool:
        return any(binding.buffer.row_shape for binding in self.bindings)

    @property
    def params(self) -> list[ParamOp]:
        return [op for op in self.block.ops if type(op) is ParamOp]

    def verify_(self) -> None:
        # xDSL's tools reach the verifier through here; it needs these classes first.
        from vyreir.dialect.verifier import verify_kernel

        try:
            verify_kernel(self)
        except VyreError as error:
            raise VerifyException(str(error)) from None

    def check(self) -> None:
        for what in ("workgroup", "grid"):
            if isinstance(dims := self.attributes.get(what), DenseArrayBase):
                if not isinstance(dims.elt_type, IntegerType):
                    raise Invalid(f"the {what} sizes must be integers")
                rules.check_launch(what, dims.get_values())
        if not self.sym_name.data:
            raise Invalid("a kernel needs a name")
        if self.block.args:
            raise Invalid("a kernel has no block arguments", "use 'vyre.binding' or 'vyre.param'")


@define
class BindingOp(VyreOp):
    name = "vyre.binding"
    label = attr_def(StringAttr, attr_name="name")
    slot = attr_def(IntegerAttr)
    space = attr_def(StringAttr)
    access = attr_def(StringAttr)
    may_alias = opt_attr_def(UnitAttr)
    typical_array = opt_attr_def(StringAttr)
    align = opt_attr_def(IntegerAttr)
    layout = opt_attr_def(StringAttr)
    source_name = opt_attr_def(StringAttr)
    source_element = opt_attr_def(StringAttr)
    """The source's element type, such as `float4`, whose scalars the last extent counts."""
    source_arrays = opt_attr_def(StringAttr)
    source_align = opt_attr_def(IntegerAttr)
    """What the source declares, which decides only what its compiler merges."""
    starts_zero = opt_attr_def(UnitAttr)
    initial_values = opt_attr_def(DenseArrayBase)
    result = result_def()

    @property
    def initial(self) -> list[Number] | None:
        """What it starts with unless the launch gives something else. Zeros follow them."""
        return None if self.initial_values is None else array_values(self.initial_values)

    @property
    def buffer(self) -> BufferType:
        type = self.results[0].type
        # Every access asks, so the answer is kept for as long as the type is.
        if getattr(self, "_described_type", None) is not type:
            described = describe_buffer(type)
            assert described is not None
            self._described_type, self._described = type, described
        return self._described

    @property
    def alignment(self) -> int:
        """The bytes that the base address is promised to be a multiple of."""
        return 16 if self.align is None else int(self.align.value.data)

    @property
    def memory_space(self) -> Space:
        return Space(self.space.data)

    @property
    def rights(self) -> Rights:
        return Rights(self.access.data)

    @property
    def is_external(self) -> bool:
        """Whether the launch supplies the buffer."""
        return self.space.data in (Space.GLOBAL, Space.CONSTANT)

    @property
    def accesses(self) -> list[AccessOp]:
        """Its plain loads, stores and atomics, in no particular order. `touches` has all."""
        from vyreir.dialect.ops.memory import AccessOp  # It needs this class first.

        return [use.operation for use in self.result.uses if isinstance(use.operation, AccessOp)]

    @property
    def touches(self) -> list[Access]:
        """Every access to it by any kind of op, in no particular order."""
        found = (memory_accesses(use.operation) for use in self.result.uses)
        return list(dict.fromkeys(a for accesses in found for a in accesses if a.binding is self))

    @property
    def opaque_users(self) -> list[OpaqueOp]:
        """While there is one, the binding may be touched anywhere, and must stay as it is."""
        from vyreir.dialect.ops.values import OpaqueOp  # It needs this class first.

        return [use.operation for use in self.result.uses if isinstance(use.operation, OpaqueOp)]

    def check(self) -> None:
        space = rules.choice(self.space, "memory space", Space)
        access = rules.choice(self.access, "access right", Rights)
        buffer = rules.buffer_type(self.result.type)
        if not self.label.data:
            raise Invalid("a binding needs a name")
        if not 0 <= self.slot.value.data <= UI32.maximum:
            raise Invalid(f"a slot must be from 0 to {UI32.maximum}, found {self.slot.value.data}")
        if not 0 <= (buffer.length or 0) <= UI32.maximum:
            raise Invalid(f"a buffer holds at most {UI32.maximum} elements, found {buffer.length}")
        if space == Space.CONSTANT and access != Rights.READ_ONLY:
            raise Invalid(f"a constant binding must be read_only, found {access}")
        if space == Space.PRIVATE and buffer.length is None:
            raise Invalid("a private binding needs a fixed length")
        if self.may_alias is not None and space != Space.GLOBAL:
            raise Invalid("only a global binding can be may_alias")
        if self.typical_array is not None and space != Space.GLOBAL:
            raise Invalid("only a global binding can have a typical_array")
        if self.source_element is not None and not buffer.row_shape:
            raise Invalid("source_element needs a last extent, which counts its scalars")
        if self.starts_zero is not None and space != Space.SHARED:
            raise Invalid("only a shared binding can be starts_zero")
        if self.alignment < buffer.element.bytes or self.alignment.bit_count() != 1:
            least = buffer.element.bytes
            raise Invalid(
                f"align must be a power of two of at least {least}, found {self.alignment}"
            )
        if self.initial_values is not None:
            self._check_initial(self.initial_values, buffer)

    def _check_initial(self, values: DenseArrayBase, buffer: BufferType) -> None:
        if not self.is_external or buffer.length is None:
            raise Invalid("only a global or constant binding of fixed length has initial values")
        if describe(values.elt_type) is not buffer.element:
            message = f"the initial values must have type {buffer.element}, found {values.elt_type}"
            raise Invalid(message, f"write them as in array<{buffer.element}: 1, 0>")
        if (count := len(values.data.data) // buffer.element.bytes) > buffer.length:
            holds = plural(buffer.length, "element")
            raise Invalid(
                f"'{self.label.data}' holds {holds}, found {plural(count, 'initial value')}"
            )


@define
class ParamOp(VyreOp):
    name = "vyre.param"
    label = attr_def(StringAttr, attr_name="name")
    default = opt_attr_def()
    null_of = opt_attr_def(StringAttr)
    result = result_def()

    @property
    def typical(self) -> Number | None:
        """The default. A rewrite's correctness must never depend on it."""
        if self.default is None:
            return None if self.null_of is None else 0
        return literal_value(self.default)

    def check(self) -> None:
        rules.scalar(self.result, "the parameter")
        if not self.label.data:
            raise Invalid("a parameter needs a name")
        if self.default is not None:
            rules.literal(self.default, self.result)
        kernel = self.parent_op()
        if self.null_of is not None and isinstance(kernel, KernelOp):
            rules.has(self.result, I1, "the parameter")
            name = self.null_of.data
            pointers = {b.label.data: b for b in kernel.bindings if b.is_external}
            if name not in pointers:
                message = f"null_of must name a global or constant binding, found '{name}'"
                raise Invalid(message, did_you_mean(name, pointers))
            if pointers[name].initial_values is not None:
                raise Invalid(f"'{name}' has initial values, so it cannot be null")
            if next(other for other in kernel.params if other.null_of == self.null_of) is not self:
                raise Invalid(f"another parameter already tells whether '{name}' is null")


@define
class GuessOp(VyreOp):
    """The kernel's meaning rests on a guess, so it may be priced, and not run or translated."""

    name = "vyre.guess"
    why = attr_def(StringAttr)
    help = opt_attr_def(StringAttr)

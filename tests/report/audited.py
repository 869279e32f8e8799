"""Small kernels from Python expressions, and their audits."""

import ast
from itertools import count

from vyreir import formats
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Source
from vyreir.dialect.navigation import only_kernel
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import TARGETS
from vyreir.report.audit import AuditOptions, audit_module

_OPS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "div",
    ast.Mod: "rem",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.Lt: "cmp lt,",
    ast.Eq: "cmp eq,",
}


def kernel_text(
    *indices,
    space="global",
    op="load",
    type="f32",
    element="f32",
    length=8192,
    block="32, 1, 1",
    grid="1, 1, 1",
    when=None,
    access=None,
):
    """
    One access to `%m` for each index. An index may name `x`, `y`, `g` (the global id),
    `n` (a parameter with no value), and `data[...]`.
    """
    lines, names = [], count()

    def value(node):
        if isinstance(node, ast.Name):
            return f"%{node.id}"
        if isinstance(node, ast.Constant):
            text = f"const {node.value}"
        elif isinstance(node, ast.Subscript):
            text = f"load %data[{value(node.slice)}]"
        elif isinstance(node, ast.Compare):
            text = f"{_OPS[node.ops[0].__class__]} {value(node.left)}, {value(node.comparators[0])}"
        else:
            text = f"{_OPS[node.op.__class__]} {value(node.left)}, {value(node.right)}"
        lines.append(f"%v{(name := next(names))} = vyre.{text} : ui32")
        return f"%v{name}"

    if when:
        lines.append(f"vyre.if {value(ast.parse(when, mode='eval').body)} {{")
    for index in indices:
        at = f"%m[{value(ast.parse(index, mode='eval').body)}] : {type}"
        lines.append(
            {
                "load": f"%r{next(names)} = vyre.load {at}",
                "store": f"vyre.store %one, {at}",
                "atomic": f"%r{next(names)} = vyre.atomic add, %one, {at}",
            }[op]
        )
    access = access or ("read_only" if op == "load" and space != "shared" else "read_write")
    head = [
        f"vyre.kernel @k workgroup [{block}] grid [{grid}] {{",
        f'%m = vyre.binding "m" slot 0 {space} {access} : memref<{length}x{element}>',
        '%data = vyre.binding "data" slot 1 global read_only : memref<?xui32>',
        '%n = vyre.param "n" : ui32',
        *("%x = vyre.local_id x", "%y = vyre.local_id y", "%g = vyre.global_id x"),
        "%one = vyre.const 1.0 : f32",
    ]
    return "\n".join([*head, *lines, *(["}"] if when else []), "}\n"])


def read(source, **options):
    if not isinstance(source, Source):
        source = Source("k.vyre", source) if isinstance(source, str) else Source.read(source)
    return formats.read(source, None, ReadOptions(**options), lambda note: None)


def facts_of(source, target="sm_90", **options):
    return KernelFacts(only_kernel(read(source, **options)), TARGETS[target])


def audit(source, target="sm_90", **options):
    return audit_module(read(source), TARGETS[target], AuditOptions(**options))

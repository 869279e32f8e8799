"""The parts of a kernel's name, such as `ns::sum<float, 4>`, or `k.2` for an overload."""

import re

# The other names of each class. The importer reads two as clang's `__fp16` and `__bf16`.
_TOOLKIT_TYPES = {
    "__half": "__fp16 half nv_half __nv_half",
    "__half2": "half2 nv_half2 __nv_half2",
    "__nv_bfloat16": "__bf16 nv_bfloat16 hip_bfloat16 __hip_bfloat16 std::bfloat16_t",
    "__nv_bfloat162": "nv_bfloat162 __hip_bfloat162",
}
_CLASS_OF = {alias: name for name, aliases in _TOOLKIT_TYPES.items() for alias in aliases.split()}
_ALIAS = re.compile(rf"(?<=[<(, ])({'|'.join(_CLASS_OF)})\b(?![<(]|::)")


def template_name(kernel: str) -> str:
    """
    The name that all the instances of a template share.

    >>> template_name("ns::sum<float, 4>"), template_name("k.2")
    ('ns::sum', 'k.2')
    """
    return kernel.partition("<")[0]


def qualified_name(kernel: str) -> str:
    """
    The name that overloads share too.

    >>> qualified_name("ns::sum<float, 4>"), qualified_name("ns::k.2")
    ('ns::sum', 'ns::k')
    """
    return re.sub(r"<.*|\.\d+$", "", kernel)


def unqualified_name(kernel: str) -> str:
    """
    The word that stands in the kernel's definition.

    >>> unqualified_name("deep::sum<ns::real, 4>"), unqualified_name("k.2")
    ('sum', 'k')
    """
    return qualified_name(kernel).rpartition("::")[2]


def in_toolkit_types(name: str) -> str:
    """
    A kernel's or a type's, with the 16-bit floats among its arguments named as nvcc names them.

    >>> in_toolkit_types("half<__fp16,__bf16>(half2*, std::bfloat16_t, my::half)")
    'half<__half,__nv_bfloat16>(__half2*, __nv_bfloat16, my::half)'
    """
    return _ALIAS.sub(lambda alias: _CLASS_OF[alias[0]], name)


def comparable(kernel: str) -> str:
    """
    The same for the ways in which a user may spell one name.

    >>> comparable("sum<half,4>") == comparable("sum<__half, 4>")
    True
    """
    return "".join(in_toolkit_types(kernel).split())

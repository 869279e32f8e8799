"""The parts of a kernel's name, such as `ns::sum<float, 4>`, or `k.2` for an overload."""

import re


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

"""What a user can say about an input, whatever its format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

from vyreir.diagnostics import Source, VyreError
from vyreir.dialect.kernel_names import comparable, qualified_name
from vyreir.dialect.ops import Dims
from vyreir.hardware.targets import DEFAULT_TARGET


class NoKernelError(VyreError):
    """The file holds no kernel, or none of the name that was asked for."""


class BadArgumentError(VyreError):
    """The fault is in an argument that the user gave, and not in the file."""


def _ignore(path: str) -> None:
    """Not a lambda, since options pass between processes."""


class KernelOptions(NamedTuple):
    """What a settings file says of one kernel's launch."""

    name: str | None = None
    """A template's name covers its instances, and None every kernel."""
    grid: Dims | None = None
    block: Dims | None = None
    args: Mapping[str, str] = {}
    shared_bytes: int | None = None

    def covers(self, kernel: str) -> bool:
        """
        >>> [KernelOptions(name).covers("ns::sum<int, 4>") for name in ("sum", "sum<int,4>", "ns")]
        [True, True, False]
        """
        if self.name is None:
            return True
        name, whole = comparable(self.name), comparable(kernel)
        return any(f"::{each}".endswith(f"::{name}") for each in (whole, qualified_name(whole)))


class ReadOptions(NamedTuple):
    kernel: str | Sequence[str] | None = None
    """Keep this kernel only, or these."""
    grid: Dims | None = None
    block: Dims | None = None
    args: Mapping[str, str] = {}
    """Typical values of parameters, as they were typed."""
    include_dirs: Sequence[str] = ()
    defines: Sequence[str] = ()
    shared_bytes: int | None = None
    target: str = DEFAULT_TARGET
    """It sets `__CUDA_ARCH__`."""
    spare_args: bool = False
    """Allow `args` that name no parameter, as when one command line serves many files."""
    on_include: Callable[[str], None] = _ignore
    """Called with each file that the input includes, once it is parsed. It may raise VyreError."""
    only_constants: bool = False
    """Clang skips the body of each function that no constant can call."""
    may_die: bool = False
    """A limit may end this process, for its parent will then have the file read without this."""
    pre_includes: Sequence[str] = ()
    """Headers that are read before the file, as with `-include`."""
    standard: int = 17
    """Of C++."""
    overlay: Mapping[str, Source] = {}
    """Headers to read in place of the files at these real paths, as while a patch is tried."""
    per_kernel: Sequence[KernelOptions] = ()
    """The first that says a thing wins, and the fields above win over all."""
    every_launch: bool = False
    """For the audit: a kernel for each distinct launch, so that several may have one name."""
    nvcc: bool = False
    """For the audit: read from nvcc's PTX what cannot be read from CUDA source."""
    library_dirs: Sequence[str] = ()
    """Include folders for nvcc alone, such as torch's."""
    switches: Sequence[str] = ()
    """The build's flags for nvcc that change its code, such as `--use_fast_math`."""

    @property
    def kernels(self) -> list[str]:
        return [self.kernel] if isinstance(self.kernel, str) else list(self.kernel or ())

    def for_kernel(self, name: str) -> ReadOptions:
        """With what `per_kernel` says of this one filled in."""
        for each in (each for each in self.per_kernel if each.covers(name)):
            self = self._replace(
                grid=self.grid or each.grid,
                block=self.block or each.block,
                args={**each.args, **self.args},
                shared_bytes=each.shared_bytes if self.shared_bytes is None else self.shared_bytes,
            )
        return self


def launch_dims(sizes: Sequence[int]) -> Dims:
    """
    A grid or a block as a user gives it.

    >>> launch_dims([32, 8])
    (32, 8, 1)
    """
    if not 1 <= len(sizes) <= 3 or not all(isinstance(n, Integral) and n >= 1 for n in sizes):
        message = f"a launch has 1 to 3 whole sizes, each 1 or more, found {list(sizes)}"
        raise VyreError.at(None, message)
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z

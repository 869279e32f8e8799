"""
Every target, as a table.

Banks, sectors and NVIDIA's limits are from the CUDA C++ Programming Guide, the Ampere Tuning Guide,
the Nsight Compute Profiling Guide, `cuda_occupancy.h` and CCCL's `arch_traits.h`. Every `sm_` name
that nvcc 13.0 takes is here. The other sources are:

- Groups and pairing at 8 and 16 bytes: forums.developer.nvidia.com/t/77228,
  zhuanlan.zhihu.com/p/690052715 and kzwrime/gpu_shm_microbench.
- Misaligned requests: Kobzol/hardware-effects-gpu and beehive-lab/TornadoVM#1066.
- Caches and occupancy: `gpu-strides`, `gpu-l2-cache` and `gpu-stream` in te42kyfo/gpu-benches.
- AMD's groups and banks: nod-ai/amd-shark-ai and HazyResearch/HipKittens. Loads were measured on
  gfx942, gfx950, gfx1100 and gfx1201, and the other targets take the rules of the nearest.
- AMD's limits: LLVM's `AMDGPUBaseInfo.cpp`, ROCm's `gpu-arch-specs.rst`, and for the allocation
  units llvm/llvm-project#208046 and ROCm/rocm-libraries#10078.
- WebGPU's limits: the specifications in gpuweb/gpuweb. It does not tie subgroups to local ids.

Besides the bank rules so marked, no source confirms the model of constant memory on AMD or WebGPU,
the line size on any of those but gfx942 and gfx950, or WebGPU's subgroup size and occupancy.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import NamedTuple

from vyreir.diagnostics import VyreError, did_you_mean

KIB = 1024
BUFFER_ALIGNMENT = 16
MOST_LANES = 128
"""No target has, or may ever have, a wider subgroup: proofs rely on it."""
DEFAULT_TARGET = "sm_90"


class Direction(StrEnum):
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()


class Collective(StrEnum):
    MATRIX = auto()
    """`ldmatrix` and `stmatrix`: each matrix is a group of 8 lanes, and groups never pair."""


Served = Direction | Collective
"""What decides how shared memory groups the lanes of an instruction."""

# Whose bank rule each follows.
_GROUPS_AS: dict[Served, Served] = {
    Collective.MATRIX: Collective.MATRIX,
    Direction.LOAD: Direction.LOAD,
    Direction.STORE: Direction.STORE,
    Direction.ATOMIC: Direction.STORE,
}


class Habit(StrEnum):
    """What a target's compiler was seen to do to accesses. It decides gain, and never safety."""

    UNROLL = auto()
    """Short loops are unrolled whole and others in part, so the next habits reach across trips."""
    UNROLL_FAR = auto()
    """Loops of ten times the size count as short."""
    MERGE = auto()
    """Aligned neighbours become one access of 8 or 16 bytes."""
    MERGE_UNDECLARED = auto()
    """That needs no declared alignment. Without this, only shared memory does without one."""
    PAIR_UP = auto()
    """Without one, a row that a loop of unknown length walks merges only in pairs."""
    SEE_THROUGH_MASKS = auto()
    """`(4 * t + 1) & 31` is known to be next to `4 * t & 31`."""
    REUSE = auto()
    """An address that was just loaded or stored is not loaded again."""
    HOIST = auto()
    """A load that is the same in every trip is made once, before its loop."""
    ELECT = auto()
    """One lane does the integer atomic of a warp whose lanes all name one address."""
    COUNT_LANES = auto()
    """A shared add of 1 whose result is unused adds the number of lanes on a word in one step."""
    SPIN = auto()
    """A shared atomic that the hardware lacks is a load and a compare-and-swap loop."""
    COPY_BY_LINES = auto()
    """An asynchronous copy of 16 bytes moves one line to one line at a time."""


class BankRule(NamedTuple):
    """
    How shared memory serves one kind of access: a group of lanes at a time, from `banks` banks.

    Lane 0's group is every XOR of the numbers in `span`, and the other groups are its translates.
    So (1, 2, 4) means runs of 8 lanes, and (1, 2, 20) means {0-3, 20-23}, {4-7, 16-19} and so on.
    """

    banks: int
    span: tuple[int, ...]
    confirmed: bool = True
    pairs: bool = False
    """Groups double when all lanes share an address with lane^1, or all with lane^2."""


class Weights(NamedTuple):
    """
    What one of each costs when a rewrite trades them, in cycles of an SM's memory pipeline.

    An H200's L2 cache was measured to give an SM about one sector a cycle. NVIDIA states 16 threads
    a cycle for a barrier on sm_70 to sm_89, and an SM issues four instructions a cycle.
    """

    sectors: float = 1.0
    requests: float = 2.0
    misses: float = 1.0
    cache_cycles: float = 1.0
    wavefronts: float = 1.0
    constant_addresses: float = 1.0
    barriers: float = 2.0
    instructions: float = 0.25


class Cache(NamedTuple):
    """The caches of one SM."""

    bytes_per_cycle: int = 128
    """Of global loads that hit."""
    lines_per_cycle: int = 4
    """How many tags it can look up."""
    constant_bytes: int = 8 * KIB


class Target(NamedTuple):
    name: str
    lanes: int
    """In a warp, wave or subgroup."""
    bank_rules: Mapping[tuple[Served, int], BankRule]
    """By `load` or `store`, and by 4, 8 or 16 bytes a lane."""
    static_shared_bytes: int
    shared_bytes_per_sm: int
    """AMD's SM is a compute unit, or on RDNA a workgroup processor, which is two of them."""
    workgroups_per_sm: int
    threads_per_sm: int
    sector_bytes: int = 32
    shared_allocation_unit: int = 128
    reserved_shared_bytes: int = 0
    caps_single_warps: bool = True
    """AMD's cap on workgroups is a count of barriers, and a workgroup of one wave needs none."""
    constant_bytes: int = 64 * KIB
    cuda_arch: int | None = None
    """The value of `__CUDA_ARCH__`, such as 900 for sm_90 and sm_90a. None for other vendors."""
    cuda_suffix: str = ""
    """`a` for a target with its own architecture's features, and `f` with its family's."""
    habits: frozenset[Habit] = frozenset()
    cache: Cache | None = Cache()
    weights: Weights = Weights()

    @property
    def banks(self) -> int:
        return self.bank_rules[Direction.LOAD, 4].banks

    def bank_rule(self, direction: Served, bytes_per_lane: int) -> BankRule:
        """Narrow accesses go by their word, and atomics group as stores do."""
        rule = self.bank_rules[_GROUPS_AS[direction], max(bytes_per_lane, 4)]
        return rule._replace(confirmed=False) if direction == Direction.ATOMIC else rule

    def as_written(self) -> Target:
        """For code that no optimising compiler will see."""
        return self._replace(habits=frozenset(), cache=None)

    def with_banks(self, banks: int) -> Target:
        rules = {key: rule._replace(banks=banks) for key, rule in self.bank_rules.items()}
        return self._replace(bank_rules=rules)

    def resident_workgroups(self, threads: int, shared_bytes: int, registers: int = 0) -> int:
        """
        An upper bound, unless a thread's `registers` are given. Only NVIDIA's are modelled.

        >>> [TARGETS["sm_86"].resident_workgroups(256, 256 * pitch * 4) for pitch in (32, 33)]
        [3, 2]
        """
        unit = self.shared_allocation_unit
        taken = -(-(shared_bytes + self.reserved_shared_bytes) // unit) * unit
        warps = self.threads_per_sm // self.lanes
        if registers:
            # Each quarter of an SM has 512 for each lane, and gives them out by eights.
            warps = min(warps, 4 * (512 // (-(-registers // 8) * 8)))
        by_warps = warps // -(-threads // self.lanes)
        by_memory = self.shared_bytes_per_sm // taken if taken else by_warps
        is_capped = self.caps_single_warps or threads > self.lanes
        return min(self.workgroups_per_sm if is_capped else by_warps, by_warps, by_memory)

    def resident_warps(self, threads: int, shared_bytes: int) -> int:
        return self.resident_workgroups(threads, shared_bytes) * -(-threads // self.lanes)

    def throughput(self, warps: int) -> float:
        """
        The part of its bandwidth that an SM reaches with so many resident warps. The curve is
        fitted to a streaming kernel on an H100, which reaches 36%, 61%, 93% and 98% with 8, 16, 32
        and 48 warps. The grid is taken to fill the GPU.

        >>> [round(TARGETS["sm_90"].throughput(warps), 2) for warps in (8, 16, 32, 64)]
        [0.33, 0.58, 0.88, 1.0]
        """
        return 1 - (1 - warps * self.lanes / self.threads_per_sm) ** 3


def _runs(lanes: int, banks: int = 32, confirmed: bool = True, pairs: bool = False) -> BankRule:
    span = tuple(1 << bit for bit in range(lanes.bit_length() - 1))
    return BankRule(banks, span, confirmed, pairs)


def _rules(loads: list[BankRule], stores: list[BankRule]) -> dict[tuple[Served, int], BankRule]:
    return {
        (direction, width): rule
        for direction, rules in ((Direction.LOAD, loads), (Direction.STORE, stores))
        for width, rule in zip((4, 8, 16), rules, strict=True)
    }


def _guessed(rules: list[BankRule]) -> list[BankRule]:
    return [rule._replace(confirmed=False) for rule in rules]


_PLAIN = [_runs(32), _runs(16), _runs(8)]
_INTERLEAVED = [_runs(32), _runs(16), BankRule(32, (1, 2, 20))]


_LLVM_HABITS = frozenset({Habit.UNROLL, Habit.MERGE, Habit.REUSE, Habit.HOIST, Habit.ELECT})
_AMDGPU_HABITS = _LLVM_HABITS | {Habit.MERGE_UNDECLARED, Habit.SEE_THROUGH_MASKS}


def _nvcc_habits(version: int) -> frozenset[Habit]:
    holds = {
        Habit.SPIN: True,
        Habit.COUNT_LANES: version >= 80,
        Habit.COPY_BY_LINES: version >= 80,
        Habit.UNROLL_FAR: version < 90,
        Habit.PAIR_UP: version < 100,
        Habit.SEE_THROUGH_MASKS: version >= 100,
    }
    return _LLVM_HABITS.union(filter(holds.get, holds))


def _nvidia(
    version: int, shared_kib: int, workgroups: int, threads: int, suffixes: str = ""
) -> list[Target]:
    """A suffix allows more instructions, and changes no cost or limit."""
    # Pairing was measured on loads, up to sm_80. Stores are taken not to pair.
    paired = [_runs(lanes, confirmed=version <= 80, pairs=True) for lanes in (16, 8)]
    rules = _rules([_runs(32), *paired], [_runs(32), *_guessed(_PLAIN[1:])])
    plain = Target(
        f"sm_{version}",
        32,
        {**rules, (Collective.MATRIX, 16): _runs(8)},
        48 * KIB,
        shared_kib * KIB,
        workgroups,
        threads,
        shared_allocation_unit=256 if version < 80 else 128,
        reserved_shared_bytes=0 if version < 80 else KIB,
        cuda_arch=version * 10,
        habits=_nvcc_habits(version),
    )
    return [plain, *(plain._replace(name=plain.name + each, cuda_suffix=each) for each in suffixes)]


def _cdna(
    name: str,
    loads: list[BankRule],
    stores: list[BankRule],
    *,
    kib: int = 64,
    threads: int = 2048,
    unit: int = 512,
) -> Target:
    return Target(
        name,
        64,
        _rules(loads, stores),
        kib * KIB,
        kib * KIB,
        16,
        threads,
        sector_bytes=128,
        shared_allocation_unit=unit,
        caps_single_warps=False,
        habits=_AMDGPU_HABITS,
        cache=Cache(bytes_per_cycle=64, lines_per_cycle=1),
    )


def _rdna(name: str, loads: list[BankRule]) -> Target:
    """With waves of 32 and a whole workgroup processor, as LLVM compiles by default."""
    return _cdna(name, loads, _guessed(_PLAIN), unit=KIB)._replace(
        lanes=32, shared_bytes_per_sm=128 * KIB, workgroups_per_sm=32, cache=Cache()
    )


_MI300_STORES = [_runs(32), _runs(16, confirmed=False), _runs(8)]
_MI350_LOADS = [_runs(64, 64), _runs(32, 64), BankRule(64, (1, 2, 12, 20))]
_MI350_STORES = [_runs(64, 64, confirmed=False), _runs(16), _runs(8, confirmed=False)]

TARGETS = {
    target.name: target
    for target in (
        *_nvidia(70, 96, 32, 2048),
        *_nvidia(75, 64, 16, 1024),
        *_nvidia(80, 164, 32, 2048),
        *_nvidia(86, 100, 16, 1536),
        *_nvidia(87, 164, 16, 1536),
        *_nvidia(88, 100, 16, 1536),
        *_nvidia(89, 100, 24, 1536),
        *_nvidia(90, 228, 32, 2048, "a"),
        *_nvidia(100, 228, 32, 2048, "af"),
        *_nvidia(103, 228, 32, 2048, "af"),
        *_nvidia(110, 228, 24, 1536, "af"),
        *_nvidia(120, 100, 24, 1536, "af"),
        *_nvidia(121, 100, 24, 1536, "af"),
        _cdna("gfx906", _guessed(_INTERLEAVED), _guessed(_PLAIN), threads=2560),
        _cdna("gfx908", _guessed(_INTERLEAVED), _guessed(_PLAIN), threads=2560),
        _cdna("gfx90a", _guessed(_INTERLEAVED), _guessed(_PLAIN)),
        _cdna("gfx942", _INTERLEAVED, _MI300_STORES),
        _cdna("gfx950", _MI350_LOADS, _MI350_STORES, kib=160, unit=1280),
        *(_rdna(name, _guessed(_INTERLEAVED)) for name in ("gfx1030", "gfx1031", "gfx1032")),
        _rdna("gfx1100", _INTERLEAVED),
        *(_rdna(name, _guessed(_INTERLEAVED)) for name in ("gfx1101", "gfx1102")),
        _rdna("gfx1200", _guessed(_PLAIN)),
        _rdna("gfx1201", _PLAIN),
        # WebGPU sets limits only. Its costs are those of a plain 32-bank GPU.
        Target(
            "webgpu",
            32,
            _rules(_guessed(_PLAIN), _guessed(_PLAIN)),
            16 * KIB,
            16 * KIB,
            1,
            256,
            shared_allocation_unit=16,
        ),
    )
}


def get_target(name: str) -> Target:
    if name not in TARGETS:
        advice = did_you_mean(name, TARGETS) or f"the targets are {', '.join(TARGETS)}"
        raise VyreError.at(None, f"unknown target '{name}'", advice)
    return TARGETS[name]


def padded_size(size: int) -> int:
    """
    The room that a buffer takes, since the next starts where the widest access may.

    >>> [padded_size(size) for size in (0, 1, 16, 36)]
    [0, 16, 16, 48]
    """
    return -(-size // BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT
